"""Estimates of the GPU workloads on an H100: `softcuda/run python -m benchmarks.estimate`.

Each workload runs on the simulator at two small numbers of rows, with all its genes, its own plan and its
own number of blocks. Each pass's work is extrapolated to the real number of rows, and turned into time by
rates that were measured on an H100. The host's work outside the passes is timed without the simulator.
"""

import logging
import re
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import click
import cupy
import cupyx.scipy.sparse
import numpy as np
from scipy import sparse

import gpupca
from benchmarks.data import WRITERS, made
from benchmarks.host_time import seconds_in_passes
from benchmarks.process import flags, measure
from benchmarks.trace import BETWEEN, EXACT_PASSES, Stage, total, traced
from benchmarks.workloads import GPU, Workload
from gpupca.blocks.memory import CsrSource

# Measured on an H100. scikit-learn's is its default of 16 products with 60 columns, which is about as much
# work as the 10 with 100 that it needs to meet the contract.
PEER_SECONDS = {"G1": 0.51, "G2": 0.79, "G3": 2.43, "G4": 41, "G5": 11.8, "G6": 0.10}
_ROWS = {"G1": 25_000, "G2": 25_000, "G3": 4000, "G4": 6000, "G5": 6000, "G6": 1000}

_MEMORY, _PINNED = 2.5e12, 50e9  # bytes a second
_SQUARE = {"float16": 4.25e14, "float32": 2.5e13, "float64": 3e13}  # multiply-adds a second
_THIN_WIDTH = 64  # a product with this many columns waits for memory, not for arithmetic
_SCATTER = 19e-12  # seconds for each stored value that a kernel puts in its column, beyond its bytes
_ELEMENT_BYTES = 24  # what a thread of one of CuPy's kernels reads and writes, at most
_LAUNCH, _FACTORISATION, _EIGH_ROW = 10e-6, 1e-3, 13.5e-6  # seconds
_STALL = 1e-4  # assumed, with the small algebra that the host does meanwhile
_START_CUDA, _INFLATE, _HOST_THREADS = 1.0, 0.87 / 950e6, 16  # seconds; seconds a stored value; threads


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(PEER_SECONDS)))
def main(names: tuple[str, ...]) -> None:
    logging.getLogger("gpupca").setLevel(logging.WARNING)
    for key in names or PEER_SECONDS:
        work = GPU[key]
        smaller, larger = (_trace(work, rows) for rows in (_ROWS[key], 2 * _ROWS[key]))
        parts = _parts(work, smaller, larger, work.data.n_rows / _ROWS[key] - 2)
        seconds, products = sum(parts.values()), total(larger, "multiply-adds")
        ratio = PEER_SECONDS[key] / seconds
        click.echo(f"{key}: {work.title}")
        click.echo("  " + ", ".join(f"{name} {value:.3f}" for name, value in parts.items()))
        click.echo(
            f"  {products['gemm float16'] / products.total():.0%} of multiply-adds in float16, "
            f"{sum(stage.label in EXACT_PASSES for stage in larger)} exact passes"
        )
        click.echo(
            f"  => ESTIMATE {seconds:.3f} s, {ratio:.1f}x {work.peers[0]}'s {PEER_SECONDS[key]} s; "
            f"target {work.target}x {'met' if ratio >= work.target else 'MISSED'}"
        )


def _trace(work: Workload, n_rows: int) -> list[Stage]:
    data = replace(work.data, n_rows=n_rows)
    given = data.path() if work.is_process else data.matrix()
    if work.place == "gpu":
        given = cupy.asarray(given) if data.density == 1 else cupyx.scipy.sparse.csr_matrix(given)
    for _ in range(2):  # the first call compiles kernels
        _, stages = traced(given, work.options, as_if_rows=work.data.n_rows, shrink=work.data.n_rows / n_rows)
    return stages


def _parts(work: Workload, smaller: list[Stage], larger: list[Stage], steps_beyond: float) -> Counter:
    """Seconds by cause. The real rows exceed the larger trace's by `steps_beyond` times the smaller's."""
    parts: Counter = Counter()
    earlier = dict(zip(_kinds(smaller), smaller, strict=True))
    n_values = work.data.n_rows * work.data.n_genes * work.data.density
    for kind, stage in zip(_kinds(larger), larger, strict=True):
        if stage.label == BETWEEN:
            parts["factorisations"] += _factorisation_seconds(stage)
            parts["between passes"] += _kernel_seconds(stage) + _copy_seconds(stage) + _launch_seconds(stage)
            parts["stalls"] += _STALL * (stage["waits"]["copy to the host"] + stage["waits"]["event"])
            continue
        kernels, copies = (
            seconds(stage) + steps_beyond * max(0, seconds(stage) - seconds(earlier[kind]))
            for seconds in (_kernel_seconds, _copy_seconds)
        )
        if copies > n_values * 4 / _PINNED:  # this pass reads the input
            inflating = _INFLATE if work.data.form == "gzip.h5ad" else 8 / _PINNED if work.is_process else 0
            copies = max(copies, n_values * (inflating + _checking_seconds(work) / _HOST_THREADS))
        # Launches and copies run beside the kernels, except the first block's or the last one's.
        kernels = max(kernels, _launch_seconds(stage))
        parts["exact passes" if stage.label in EXACT_PASSES else "other passes"] += kernels
        parts["copies not hidden"] += max(copies - kernels, 0) + min(copies, kernels) / stage.n_blocks
    parts["host"] = _host_seconds(work)
    if work.is_process:
        parts["starting CUDA"] = _START_CUDA
    return parts


def _kinds(stages: list[Stage]) -> list[tuple[str, bool]]:
    """The first pass of a kind may also fill the cache."""
    labels = [stage.label for stage in stages]
    return [(label, label in labels[:position]) for position, label in enumerate(labels)]


def _kernel_seconds(stage: Stage) -> float:
    own = stage["bytes of own kernels"]
    elements = sum(count for name, count in stage["threads"].items() if name not in own)
    moved = own.total() + stage["bytes set"].total() + 2 * stage["bytes copied"]["device to device"]
    seconds = (moved + elements * _ELEMENT_BYTES) / _MEMORY
    seconds += _SCATTER * sum(stage["values"][name] for name in ("densify", "sparse_deviations"))
    for routine, count in stage["multiply-adds"].items():
        dtype = routine.split()[1]
        square = stage.label in ("Covariance", "Gram matrix")
        seconds += count * max(
            1 / _SQUARE[dtype], 0 if square else np.dtype(dtype).itemsize / _THIN_WIDTH / _MEMORY
        )
    return seconds


def _copy_seconds(stage: Stage) -> float:
    return (
        sum(count for route, count in stage["bytes copied"].items() if route != "device to device") / _PINNED
    )


def _launch_seconds(stage: Stage) -> float:
    return _LAUNCH * sum(stage[group].total() for group in ("launches", "calls", "copies"))


def _factorisation_seconds(stage: Stage) -> float:
    sizes = ((int(re.findall(r"\d+", name)[-1]), count) for name, count in stage["factorisations"].items())
    return sum(count * max(_FACTORISATION, size * _EIGH_ROW) for size, count in sizes)


def _checking_seconds(work: Workload) -> float:
    """For each stored value, on one thread: indices are checked before they are uploaded."""
    source = CsrSource(replace(work.data, n_rows=_ROWS["G3"]).matrix())
    start = time.thread_time()
    source.read(0, source.shape[0])
    return (time.thread_time() - start) / source.nnz


def _host_seconds(work: Workload) -> float:
    """Imports, names and output: the job on the CPU with next to no values, less its passes."""
    n_rows, n_genes = work.data.n_rows, work.data.n_genes

    def call() -> float:
        # The look at the values needs some real rows.
        real = replace(work.data, n_rows=int(2**20 / n_genes / work.data.density)).matrix()
        empty = sparse.csr_matrix((n_rows - real.shape[0], n_genes), dtype=np.float32)
        matrix = sparse.vstack([sparse.csr_matrix(real), empty], format="csr")
        start = time.perf_counter()
        in_passes = seconds_in_passes(lambda: gpupca.pca(matrix, 1, device="cpu"))
        return time.perf_counter() - start - in_passes

    def command() -> float:
        genes = np.random.default_rng(0).integers(100, size=n_rows)
        counts = sparse.csr_matrix(
            (genes % 5 + 1, genes, np.arange(n_rows + 1)), (n_rows, n_genes), np.float32
        )
        path = made(f"{n_rows}x{n_genes}-nearly-empty.h5ad", lambda path: WRITERS["plain.h5ad"](counts, path))
        with tempfile.TemporaryDirectory() as folder:
            options = [*flags(work.options | {"device": "cpu"}), "-o", Path(folder) / "pca.h5ad"]
            run = measure([sys.executable, "-m", "benchmarks.host_time", "pca", path, *options])
        if run.status:
            raise click.ClickException(run.output)
        return run.seconds - float(run.output.split()[-1])

    return min(command() if work.is_process else call() for _ in range(3))


if __name__ == "__main__":
    main()
