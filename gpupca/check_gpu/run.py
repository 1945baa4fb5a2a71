"""`gpupca check-gpu`: verifying the features, measuring the card's rates and timing the workloads."""

import json
import logging
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from gpupca.api.outputs import check_replaceable
from gpupca.backend.arrays import Csr
from gpupca.backend.base import DOUBLE, HALF, SINGLE, Backend
from gpupca.backend.cpu import Cpu
from gpupca.backend.gpu_start import gpu_problem
from gpupca.backend.limits import Resources, job_threads
from gpupca.check_gpu.workloads import WORKLOADS, fitting_scale, time_workload
from gpupca.errors import InputError
from gpupca.io.output.atomic import file_with_receipt
from gpupca.messages import logger
from gpupca.version import __version__

type Echo = Callable[[str], object]

# The operands on which rates are measured.
_RATE_ROWS = 2**16
_RATE_GENES = 2000
_RATE_VECTORS = 64
_RATE_DENSITY = 0.1
_DISTINCT_ROWS = 512  # which are repeated to fill the block
_SMALL_CALLS = 100  # over which the cost of a launch is averaged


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
        features = _report_features(echo, gpu, scale or 1)
        rates = _report_rates(echo, gpu, scale or 1)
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
                speedups = (f"{ratio:.1f} times as fast as {who}" for who, ratio in ratios.items())
                echo("  => " + "; ".join(speedups))
            report[name] = {
                "shape": data.shape,
                "passed": on_gpu.is_right and on_cpu.is_right,
                "timings": [asdict(timing) for timing in timings],
                "ratios": ratios,
            }
    return report


def _report_features(echo: Echo, gpu: int, scale: float) -> list[dict[str, Any]]:
    """Check each feature on that GPU, echo how it did, and return the outcomes for the JSON file."""
    from gpupca.check_gpu.features import check_features

    echo("\nFeatures, against the CPU. The first run on a machine also compiles the kernels.")
    outcomes = []
    for outcome in check_features(gpu, scale):
        echo(f"  {outcome}")
        outcomes.append(asdict(outcome))
    return outcomes


def _report_rates(echo: Echo, gpu: int, scale: float) -> dict[str, dict[str, float]]:
    """Measure that GPU's rates, and echo and return each beside the rate that planning assumes."""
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


def measure_rates(backend: Backend, n_rows: int) -> Iterator[tuple[str, float]]:
    """Yield each field of `Rates` that the active backend has, with its seconds for a unit of work.

    They are measured on a block of about `n_rows` rows.
    """
    rng = np.random.default_rng(0)
    rates = backend.profile.rates
    repeats = max(1, n_rows // _DISTINCT_ROWS)
    rows = rng.random((_DISTINCT_ROWS, _RATE_GENES), np.float32)
    sparse_rows = sparse.csr_array(rows * (rng.random(rows.shape) < _RATE_DENSITY))
    dense = backend.xp.tile(backend.asarray(rows), (repeats, 1))
    block = backend.upload(Csr.from_scipy(sparse.vstack([sparse_rows] * repeats, format="csr")))
    assert isinstance(block, Csr)
    vectors = backend.asarray(rng.random((_RATE_GENES, _RATE_VECTORS), np.float32) / _RATE_GENES)
    total = backend.zeros(_RATE_GENES, _RATE_GENES)
    one = backend.zeros(1)

    def seconds(work: Callable[[], object]) -> float:
        times = []
        for _ in range(3):
            backend.to_host(one)  # which waits for a GPU
            start = time.perf_counter()
            work()
            backend.to_host(one)
            times.append(time.perf_counter() - start)
        return min(times)

    def product_seconds(operand: Csr | np.ndarray, precision: np.dtype) -> float:
        """The seconds for one multiply-add, over the operand's products with vectors from either side."""
        right = backend.convert(vectors, precision)
        left = backend.convert(backend.product(operand, right), precision)
        both = seconds(lambda: backend.product(operand, right))
        both += seconds(lambda: backend.product(operand, left, transposed=True))
        n_values = operand.data.size if isinstance(operand, Csr) else operand.size
        return both / (2 * _RATE_VECTORS * n_values)

    # A GPU that has quick float64 is not planned to use float32.
    precision = SINGLE if SINGLE in backend.profile.precisions else DOUBLE
    operand = backend.convert(dense, precision)
    n_multiply_adds = dense.size * _RATE_GENES / 2
    yield "square", seconds(lambda: backend.add_cross_product(total, operand)) / n_multiply_adds
    yield "thin", product_seconds(operand, precision)
    if rates.slow_double:
        yield "slow_double", product_seconds(backend.convert(dense, DOUBLE), DOUBLE)
    if rates.half:
        half = backend.convert(dense, HALF)
        yield "half", seconds(lambda: backend.add_cross_product(total, half)) / (dense.size * _RATE_GENES)
    if isinstance(backend, Cpu):
        yield "sparse", product_seconds(block, SINGLE)
        n_pairs = block.data.size**2 / len(dense) / 2
        yield "pair", seconds(lambda: backend.add_rare_products(total, block, dense[:, :0])) / n_pairs
    else:
        yield "sparse", product_seconds(backend.cast(block, DOUBLE), DOUBLE)
    vector = backend.xp.ones(_RATE_GENES, dtype=dense.dtype)
    yield "touch", seconds(lambda: dense @ vector) / dense.size

    size = min(rates.full_eigh_up_to, len(dense))
    symmetric = backend.asarray(np.cov(rng.random((size, size))))
    eigh_seconds = seconds(lambda: backend.xp.linalg.eigh(symmetric))
    if rates.eigh_row:
        yield "eigh_row", eigh_seconds / size
        yield "launch", seconds(lambda: [one + one for _ in range(_SMALL_CALLS)]) / _SMALL_CALLS
    else:
        yield "eigh", eigh_seconds / size**3
