"""Estimates of the GPU workloads, for cards that are not at hand. On one that is, run `gpupca check-gpu`.

    export SOFTCUDA_POOL=plain
    softcuda/run python -m benchmarks.estimate                           # an H100
    SOFTCUDA_CARD=consumer softcuda/run python -m benchmarks.estimate    # an L4

Each workload runs on the simulator at two small numbers of rows, with all its genes, its own plan and its own
number of blocks. Each pass's work is extrapolated to the real number of rows, and turned into time by the
card's rates. The host's work outside the passes is timed on this machine. An estimate is for a warm call
on 16 cores. estimates.md has the current ones.
"""

import logging
import math
import re
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import click
import cupy
import numpy as np
from scipy import sparse

import gpupca
from benchmarks.host_time import seconds_in_passes
from benchmarks.process import flags, measure
from benchmarks.trace import BETWEEN, EXACT_PASSES, Stage, traced
from gpupca.backend.cuda.devices import has_quick_float64
from gpupca.backend.gpu_start import COLD_START_SECONDS, gpu_problem
from gpupca.blocks.sources import CsrSource
from gpupca.check_gpu.data import Tiled, in_whole_chunks
from gpupca.check_gpu.workloads import N_VARIABLE_GENES, WORKLOADS, Workload


@dataclass(frozen=True)
class Card:
    """A card's rates, and the most seconds that each workload should take on it."""

    name: str
    memory: float  # bytes
    bandwidth: float  # bytes a second, of its memory
    cache_bandwidth: float  # of its L2 cache
    bus: float  # from pinned host memory
    multiply_adds: dict[str, float]  # a second, in a large product
    scatter: float  # seconds for each value that a kernel reads or writes by its column, beyond its bytes
    targets: dict[str, float]


# The peers' times were measured on an H100: rapids-singlecell 0.18.1, and for G6 scikit-learn's default.
_PEER_SECONDS = {"G1": 0.51, "G2": 0.79, "G3": 2.43, "G4": 41, "G5": 11.8, "G6": 0.10}
# Measured for the bare operations, but for the cache's bandwidth.
H100 = Card(
    name="H100",
    memory=80e9,
    bandwidth=2.5e12,
    cache_bandwidth=4e12,
    bus=50e9,
    multiply_adds={"float16": 4.25e14, "float32": 2.5e13, "float64": 3e13},
    scatter=19e-12,
    targets={name: seconds / WORKLOADS[name].target for name, seconds in _PEER_SECONDS.items()},
)
# Assumed: half the data sheet's arithmetic in float16 and float32, since 72 W cannot sustain all, and
# about 85% of its float64 and its bandwidths. Scattering is the H100's, for fewer multiprocessors.
L4 = Card(
    name="L4",
    memory=24e9,
    bandwidth=2.55e11,
    cache_bandwidth=1.2e12,
    bus=25e9,
    multiply_adds={"float16": 3e13, "float32": 7.5e12, "float64": 2e11},
    scatter=19e-12 * 132 / 58,
    targets={"G1": 0.8, "G3": 4.5},
)

_THIN_WIDTH = 64  # a product with this many columns reads an entry once for as many multiply-adds
# For each value. In shared memory, 32 banks serve a warp where the cache takes its threads one by one.
_SCATTERS = {
    "densify": 1,
    "sparse_deviations": 3,
    "sparse_deviations in shared memory": 1,
    "count_columns": 1,
    "place_by_column": 3,
}
_CONVERSION_OPERATIONS = 4  # in float64 for each value: widening it, shifting, scaling and narrowing
_ELEMENT_BYTES = 24  # what a thread of one of CuPy's kernels reads and writes, at most
_LAUNCH = 10e-6  # seconds, as are the following
_STALL = 1e-4
_SMALL_ALGEBRA = 3e-4  # on the host after a stall between passes: a factorisation of up to 96 vectors
_FACTORISATION = 1e-3
_EIGH_ROW = 13.5e-6
_ALLOCATION = 1.5e-12  # for a byte; 0.5 to 2.5 ms a GB were measured
_INFLATE = 0.87 / 950e6  # for a stored value, on 16 threads
_HOST_THREADS = 16
_COMMAND = {"normalize": "lognorm", "top_genes": N_VARIABLE_GENES}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
def main(names: tuple[str, ...]) -> None:
    logging.getLogger("gpupca").setLevel(logging.WARNING)
    if problem := gpu_problem():  # which also keeps starting CUDA out of the traces
        raise click.ClickException(problem)
    card = H100 if has_quick_float64(0) else L4
    for name in names or card.targets:
        work = WORKLOADS[name]
        with tempfile.TemporaryDirectory() as folder:
            parts = _estimate(work, card, Path(folder))
        seconds = parts.total()
        click.echo(f"{name} on an {card.name}: {work.title}")
        click.echo("  " + ", ".join(f"{cause} {value:.3f}" for cause, value in parts.most_common()))
        verdict = ""
        if target := card.targets.get(name):
            verdict = f"; target {target:.3g} s {'met' if seconds <= target else 'MISSED'}"
        click.echo(f"  => ESTIMATE {seconds:.3f} s{verdict}")


def _estimate(work: Workload, card: Card, folder: Path) -> Counter:
    """Seconds by cause."""
    data = work.data(scale=1)
    smaller, larger = (_trace(work, replace(data, repeats=n), card, folder) for n in (1, 2))
    n_values = math.prod(work.shape) * work.density

    def at_full_size(measure, small, large) -> float:
        return measure(large) + (data.repeats - 2) * max(0, measure(large) - measure(small))

    kernel_seconds = partial(_kernel_seconds, card=card)

    def copy_seconds(stage: Stage) -> float:
        copied = stage["bytes copied"]
        return (copied.total() - copied["device to device"]) / card.bus

    parts: Counter = Counter()
    earlier = dict(zip(_kinds(smaller), smaller, strict=True))
    for kind, stage in zip(_kinds(larger), larger, strict=True):
        if stage.label == BETWEEN:
            # With fewer samples than genes, the vectors between passes are as long as the rows are many.
            growth = data.repeats / 2 if work.shape[0] < work.shape[1] else 1
            parts["between passes"] += max(growth * kernel_seconds(stage), _launch_seconds(stage))
            parts["between passes"] += copy_seconds(stage) + _stall_seconds(stage, _STALL + _SMALL_ALGEBRA)
            parts["factorisations"] += _factorisation_seconds(stage, card)
            continue
        kernels = at_full_size(kernel_seconds, earlier.get(kind, stage), stage)
        copies = at_full_size(copy_seconds, earlier.get(kind, stage), stage)
        if stage.label == "Measuring the first block":  # whose rows do not grow
            kernels, copies = kernel_seconds(stage), copy_seconds(stage)
        if copies > n_values * 4 / card.bus:  # this pass reads the input
            on_threads = n_values * _fetching_seconds(work, data)
            # All threads start at once, so nothing moves until each has fetched a whole block.
            parts["filling the pipeline"] += on_threads * min(1, _HOST_THREADS / stage.n_blocks)
            copies = max(copies, on_threads * max(0, 1 - _HOST_THREADS / stage.n_blocks))
        # Launches and copies run beside the kernels, except the first block's or the last one's.
        kernels = max(kernels, _launch_seconds(stage)) + _stall_seconds(stage, _STALL)
        parts["steering and exact passes" if stage.label in EXACT_PASSES else "other passes"] += kernels
        parts["copies not hidden"] += max(copies - kernels, 0) + min(copies, kernels) / stage.n_blocks
    parts["allocating"] = _ALLOCATION * at_full_size(_allocated, smaller, larger)
    parts["host"] = _host_seconds(work, data, folder)
    if work.is_command:  # in full, though a part of it runs beside the imports
        parts["starting CUDA"] = COLD_START_SECONDS
    return parts


def _trace(work: Workload, data: Tiled, card: Card, folder: Path) -> list[Stage]:
    shrink = work.shape[0] / data.shape[0]
    input_bytes = math.prod(work.shape) * (4 if work.density == 1 else 8 * work.density)
    free = card.memory - (input_bytes if work.start == "gpu" else 0)
    if work.is_command:
        data.write_h5ad(given := folder / "counts.h5ad", compressed=False)
    else:
        given = data.on_gpu() if work.start == "gpu" else data.on_host()
    cupy.get_default_memory_pool().free_all_blocks()  # or the job would allocate nothing
    options = _COMMAND if work.is_command else {}
    return traced(given, options, as_if_rows=work.shape[0], shrink=shrink, free=int(free / shrink))[1]


def _kinds(stages: list[Stage]) -> list[tuple[str, bool]]:
    """The first pass of a kind may also fill the cache."""
    labels = [stage.label for stage in stages]
    return [(label, label in labels[:position]) for position, label in enumerate(labels)]


def _kernel_seconds(stage: Stage, card: Card) -> float:
    own = stage["bytes of own kernels"]
    values = stage["values"]
    elements = sum(count for name, count in stage["threads"].items() if name not in own)
    moved = own.total() + stage["bytes set"].total() + 2 * stage["bytes copied"]["device to device"]
    seconds = (moved + elements * _ELEMENT_BYTES) / card.bandwidth
    seconds += card.scatter * sum(values[name] * times for name, times in _SCATTERS.items())
    seconds += (
        _CONVERSION_OPERATIONS * (values["convert"] + values["densify"]) / card.multiply_adds["float64"]
    )
    # A sparse product fetches a float64 from the cache for each multiply-add.
    seconds += stage["own multiply-adds"].total() * max(
        8 / card.cache_bandwidth, 1 / card.multiply_adds["float64"]
    )
    for routine, count in stage["multiply-adds"].items():
        dtype = routine.split()[1]
        arithmetic = 1 / card.multiply_adds[dtype]
        if stage.label in ("Covariance", "Gram matrix", BETWEEN):
            seconds += count * arithmetic
            continue
        reading = np.dtype(dtype).itemsize / _THIN_WIDTH / card.bandwidth
        seconds += count * max(arithmetic, reading)
    return seconds


def _launch_seconds(stage: Stage) -> float:
    return _LAUNCH * sum(stage[group].total() for group in ("launches", "calls", "copies"))


def _stall_seconds(stage: Stage, each: float) -> float:
    return each * stage["waits"]["copy to the host"]


def _factorisation_seconds(stage: Stage, card: Card) -> float:
    seconds = 0.0
    for name, count in stage["factorisations"].items():
        size = int(re.findall(r"\d+", name)[-1])
        seconds += count * (
            max(_FACTORISATION, size * _EIGH_ROW) + 4 * size**3 / card.multiply_adds["float64"]
        )
    return seconds


def _allocated(stages: list[Stage]) -> float:
    return sum(stage["bytes allocated"].total() for stage in stages)


def _fetching_seconds(work: Workload, data: Tiled) -> float:
    """For each stored value, on all threads: reading it from any file, and checking its index."""
    source = CsrSource(data.tile)
    start = time.thread_time()
    source.read(0, source.shape[0])
    checking = (time.thread_time() - start) / source.nnz / _HOST_THREADS
    return checking + {"gzip file": _INFLATE, "plain file": 8 / H100.bus}.get(work.start, 0)


def _host_seconds(work: Workload, data: Tiled, folder: Path) -> float:
    """Imports, names and output: the job on the CPU with next to no values, less its passes."""
    n_rows, n_genes = work.shape

    def call() -> float:
        real = sparse.csr_matrix(
            data.tile[: int(2**20 / n_genes / work.density)]
        )  # for the look at the values
        empty = sparse.csr_matrix((n_rows - real.shape[0], n_genes), dtype=np.float32)
        matrix = sparse.vstack([real, empty], format="csr")
        start = time.perf_counter()
        in_passes = seconds_in_passes(lambda: gpupca.pca(matrix, 1, device="cpu"))
        return time.perf_counter() - start - in_passes

    def command() -> float:
        genes = np.random.default_rng(0).integers(100, size=n_rows)
        counts = sparse.csr_matrix((genes % 5 + 1, genes, np.arange(n_rows + 1)), work.shape, np.float32)
        Tiled(in_whole_chunks(counts), 1).write_h5ad(path := folder / "nearly-empty.h5ad", compressed=False)
        options = [*flags(_COMMAND | {"device": "cpu"}), "-o", folder / "pca.h5ad"]
        run = measure([sys.executable, "-m", "benchmarks.host_time", "pca", path, *options])
        if run.status:
            raise click.ClickException(run.output)
        return run.seconds - float(run.output.split()[-1])

    return min(command() if work.is_command else call() for _ in range(3))


if __name__ == "__main__":
    main()
