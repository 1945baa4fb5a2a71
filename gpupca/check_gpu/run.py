"""The parts of `gpupca check-gpu` in their order, each printed as it ends and kept for the JSON file."""

import json
import logging
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpupca.api.outputs import check_replaceable
from gpupca.backend.gpu_start import gpu_problem
from gpupca.backend.limits import Resources, job_threads
from gpupca.check_gpu.rates import measure_rates
from gpupca.check_gpu.workloads import WORKLOADS, fitting_scale, time_workload
from gpupca.errors import InputError
from gpupca.io.output.atomic import file_with_receipt
from gpupca.messages import logger
from gpupca.version import __version__

_RATE_ROWS = 2**16

type Echo = Callable[[str], object]


def check_gpu(echo: Echo, *, device: str, scale: float | None, output: str | None) -> bool:
    """Verify and time gpupca on the GPU that `device` names, and return whether every result was right.

    `scale` is the fraction of the workloads' rows to use; by default, what suits the machine. The figures
    also go to the JSON file `output`, if there is one.
    """
    gpu = Resources(device).gpu_number() or 0
    if device == "cpu":
        raise InputError("device should be 'gpu' or like 'gpu:1', not 'cpu'")
    path = None if output is None else check_replaceable(output, inputs=())
    if problem := gpu_problem(gpu):
        raise InputError(f"There is no GPU to check: {problem}")
    from gpupca.backend.cuda.devices import describe_gpu, using_gpu

    logger.setLevel(logging.WARNING)
    with using_gpu(gpu):
        machine = describe_gpu(gpu) | {"CPU threads": str(job_threads()), "gpupca": __version__}
        for name, value in machine.items():
            echo(f"{name}: {value}")
        features = _check_features(echo, gpu, scale or 1)
        rates = _measure_rates(echo, gpu, scale or 1)
        workloads = time_workloads(echo, WORKLOADS, gpu, scale)

    failed = [each["feature"] for each in features if not each["passed"]]
    failed += [name for name, each in workloads.items() if not each["passed"]]
    echo(f"\nFAILED: {', '.join(failed)}" if failed else "\nThe GPU did the work, and every result is right.")
    if path is not None:
        report = {"machine": machine, "features": features, "rates": rates, "workloads": workloads}
        with file_with_receipt(path) as staged:
            staged.write_text(json.dumps({"passed": not failed} | report, indent=1) + "\n")
        echo(f"Wrote {output}")
    return not failed


def time_workloads(echo: Echo, names: Iterable[str], gpu: int, scale: float | None) -> dict[str, Any]:
    """Time these workloads on that GPU with `scale` times their rows, or with as many as suit the machine."""
    from gpupca.backend.cuda import Cuda

    report = {}
    with tempfile.TemporaryDirectory(prefix="gpupca-check-") as folder:
        scale = scale or fitting_scale(Cuda(gpu, Resources()).profile.memory, Path(folder))
        echo(f"\nWorkloads, with {100 * scale:.3g}% of their rows. Cold is the first run in a fresh process.")
        for name in names:
            work = WORKLOADS[name]
            data = work.data(scale)
            echo(f"{name}: {data.shape[0]:,} x {data.shape[1]:,}, {work.title}")
            timings = []
            for timing in time_workload(name, data, gpu, Path(folder)):
                echo(f"  {timing}")
                timings.append(timing)
            on_gpu, on_cpu = timings[:2]
            ratios = {}
            if on_gpu.seconds:
                ratios = {
                    other.contestant: other.warm / on_gpu.warm for other in timings[1:] if other.seconds
                }
                echo(
                    "  => "
                    + "; ".join(f"{ratio:.1f} times as fast as {who}" for who, ratio in ratios.items())
                )
            report[name] = {
                "shape": data.shape,
                "passed": on_gpu.is_right and on_cpu.is_right,
                "timings": [asdict(timing) for timing in timings],
                "ratios": ratios,
            }
    return report


def _check_features(echo: Echo, gpu: int, scale: float) -> list[dict[str, Any]]:
    from gpupca.check_gpu.features import check_features

    echo("\nFeatures, against the CPU. The first run on a machine also compiles the kernels.")
    outcomes = []
    for outcome in check_features(gpu, scale):
        echo(f"  {outcome}")
        outcomes.append(asdict(outcome))
    return outcomes


def _measure_rates(echo: Echo, gpu: int, scale: float) -> dict[str, dict[str, float]]:
    from gpupca.backend.cuda import Cuda

    echo("\nRates, in seconds for a unit of work.")
    backend = Cuda(gpu, Resources())
    rates = {}
    with backend.activate():
        for name, measured in measure_rates(backend, int(_RATE_ROWS * scale)):
            assumed = getattr(backend.profile.rates, name)
            echo(f"  {name:12}measured {measured:.1e}  assumed {assumed:.1e}")
            rates[name] = {"measured": measured, "assumed": assumed}
    backend.release()
    return rates
