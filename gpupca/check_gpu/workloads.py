"""The GPU workloads, and timing gpupca and its peers on them.

Each contestant is timed in a fresh process: `gpupca pca` itself, or this module run as a script.
"""

import importlib
import os
import pickle
import shutil
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np

import gpupca
from gpupca.backend.limits import job_memory, job_threads
from gpupca.check_gpu.data import (
    Errors,
    HostMatrix,
    Tiled,
    compare,
    exact_components,
    in_whole_chunks,
    lognorm,
    simulate_bulk,
    simulate_counts,
)

N_COMPS = 50
N_VARIABLE_GENES = 2000
ON_GPU = "gpupca on the GPU"
ON_CPU = "gpupca on the CPU"
RAPIDS = "rapids-singlecell"
SCIKIT_LEARN = "scikit-learn on CuPy"
_PEER_MODULES = {RAPIDS: "rapids_singlecell", SCIKIT_LEARN: "sklearn"}

_FEWEST_ROWS = 120

# What the workloads need at full size, peers included, to end within a few minutes.
_FULL_CARD_BYTES = 48e9
_FULL_HOST_BYTES = 48e9
_FULL_DISK_BYTES = 16e9
_FULL_THREADS = 12

# How often a command or a call is repeated.
_REPEAT_COMMAND_SECONDS = 15  # a longer command hides its warming up in any case
_MOST_CALLS = 5
_REPEAT_CALL_SECONDS = 5  # once this much has been spent, one warm call is enough

type Found = dict[str, Any]  # variance, loadings (n_genes, n_comps), and the positions of those genes


@dataclass(frozen=True)
class Workload:
    """A job at full size. `target` is the least that the peer's time over gpupca's should be on an H100."""

    title: str
    shape: tuple[int, int]
    tile_rows: int
    density: float  # 1 for dense values
    start: Literal["gpu", "host", "gzip file", "plain file"]  # where the data is
    target: float
    peer: str = RAPIDS

    @property
    def is_command(self) -> bool:
        """Whether a whole process is timed, from counts in a file. Else it is one call on logged values."""
        return self.start.endswith("file")

    def data(self, scale: float) -> Tiled:
        """The input (n_samples, n_genes), with about `scale` times the rows."""
        n_rows = max(_FEWEST_ROWS, round(self.shape[0] * scale))
        tile_rows = min(self.tile_rows, n_rows)
        tile = _tile(tile_rows, self.shape[1], self.density)
        if not isinstance(tile, np.ndarray) and not self.is_command:
            tile = lognorm(tile.copy())
        return Tiled(tile, repeats=round(n_rows / tile_rows))


WORKLOADS = {
    "G1": Workload(
        title="sparse, on the GPU",
        shape=(1_000_000, 2000),
        tile_rows=10_000,
        density=0.16,
        start="gpu",
        target=4,
    ),
    "G2": Workload(
        title="sparse, in host memory",
        shape=(1_000_000, 2000),
        tile_rows=10_000,
        density=0.16,
        start="host",
        target=5,
    ),
    "G3": Workload(
        title="sparse, on the GPU",
        shape=(500_000, 20_000),
        tile_rows=4000,
        density=0.095,
        start="gpu",
        target=4,
    ),
    "G4": Workload(
        title="counts in a gzip h5ad, whole command",
        shape=(500_000, 20_000),
        tile_rows=4000,
        density=0.095,
        start="gzip file",
        target=10,
    ),
    "G5": Workload(
        title="counts in a plain h5ad, whole command",
        shape=(500_000, 20_000),
        tile_rows=4000,
        density=0.095,
        start="plain file",
        target=4,
    ),
    "G6": Workload(
        title="dense, on the GPU",
        shape=(17_000, 56_000),
        tile_rows=1000,
        density=1,
        start="gpu",
        target=1.5,
        peer=SCIKIT_LEARN,
    ),
}


@dataclass(frozen=True)
class Timing:
    """One contestant's seconds for each run of a workload, the first of them cold; none if it failed."""

    contestant: str
    seconds: list[float]
    errors: Errors | None = None
    note: str = ""

    @property
    def warm(self) -> float:
        """The seconds of the quickest run after the first, or of the first if there is no other."""
        return min(self.seconds[1:] or self.seconds)

    @property
    def is_right(self) -> bool:
        """Whether the contestant gave a result that is within the accuracy contract."""
        return self.errors is not None and self.errors.within_contract()

    def __str__(self) -> str:
        if not self.seconds:
            return f"{self.contestant:22}FAILED: {self.note}"
        later = f"warm {self.warm:7.3f} s" if self.seconds[1:] else "run only once "
        times = f"cold {self.seconds[0]:7.3f} s  {later}"
        verdict = "" if self.is_right else ", outside the accuracy contract"
        return f"{self.contestant:22}{times}  {self.errors}{verdict}  {self.note}".rstrip()


def fitting_scale(card_bytes: int, folder: Path) -> float:
    """The fraction of the workloads' rows that suits this card and machine, with files kept in `folder`."""
    return min(
        1,
        card_bytes / _FULL_CARD_BYTES,
        job_memory() / _FULL_HOST_BYTES,
        shutil.disk_usage(folder).free / _FULL_DISK_BYTES,
        job_threads() / _FULL_THREADS,
    )


def time_workload(name: str, data: Tiled, gpu: int, folder: Path) -> Iterator[Timing]:
    """Time each contestant that is installed, in a fresh process. The input is written to `folder`."""
    work = WORKLOADS[name]
    path = folder / ("counts.h5ad" if work.is_command else "tiled.pickle")
    if work.is_command:
        data.write_h5ad(path, compressed=work.start == "gzip file")
    else:
        path.write_bytes(pickle.dumps(data))
    references = _References(data, work.is_command)
    for contestant in (ON_GPU, ON_CPU, work.peer):
        if contestant == work.peer and find_spec(_PEER_MODULES[contestant]) is None:
            continue
        try:
            yield _time_contestant(name, contestant, gpu, path, references)
        except subprocess.CalledProcessError as error:
            last_lines = error.stderr.strip().splitlines() or [f"exit status {error.returncode}"]
            yield Timing(contestant, seconds=[], note=last_lines[-1])
    path.unlink()


class _References:
    """The true components of a workload's data, for each set of genes that a contestant chooses."""

    def __init__(self, data: Tiled, holds_counts: bool) -> None:
        self._repeats = data.repeats
        self._tile = lognorm(data.tile.astype(np.float64)) if holds_counts else data.tile
        self._known: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}

    def errors(self, variance: np.ndarray, loadings: np.ndarray, genes: np.ndarray) -> Errors:
        """The errors of `variance` (n_comps,) and `loadings` (n_genes, n_comps) at the positions `genes`."""
        key = genes.tobytes()
        if key not in self._known:
            self._known[key] = exact_components(self._tile[:, genes], self._repeats, N_COMPS + 1)
        return compare(variance, loadings, *self._known[key])


def _time_contestant(name: str, contestant: str, gpu: int, path: Path, references: _References) -> Timing:
    """Time one contestant on the workload's data in `path`, and compare its result with the truth."""
    work = WORKLOADS[name]
    device = "cpu" if contestant == ON_CPU else f"gpu:{gpu}"
    is_own_command = work.is_command and contestant != work.peer
    output = path.with_name("pca.h5ad" if is_own_command else "found.npz")
    if is_own_command:
        options = ["--normalize", "lognorm", "--top-genes", N_VARIABLE_GENES, "--device", device]
        arguments = ["gpupca", "pca", path, *options, "-o", output]
    else:
        arguments = ["gpupca.check_gpu.workloads", name, contestant, gpu, path, output]
    seconds = [_process_seconds(arguments)]
    if work.is_command and seconds[0] < _REPEAT_COMMAND_SECONDS:
        seconds.append(_process_seconds(arguments))

    if is_own_command:
        found = summarised(gpupca.load(output))
    else:
        with np.load(output) as saved:
            found = dict(saved)
    if contestant != work.peer and not device.startswith(str(found["device"])):
        return Timing(contestant, seconds=[], note=f"it ran on the {found['device']}")
    errors = references.errors(found["variance"], found["loadings"], found["genes"])
    if not work.is_command:
        seconds = found["seconds"].tolist()
    return Timing(contestant, seconds=seconds, errors=errors, note=str(found.get("note", "")))


def _process_seconds(arguments: list[object]) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, capture_output=True, text=True)
    return time.perf_counter() - start


@cache
def _tile(n_rows: int, n_genes: int, density: float) -> HostMatrix:
    if density == 1:
        return simulate_bulk(n_rows, n_genes)
    return in_whole_chunks(simulate_counts(n_rows, n_genes, density))


def summarised(result: Any) -> Found:
    """What is compared of a `PCAResult`, and how it was made."""
    method = result.method
    return {
        "variance": result.variance,
        "loadings": result.loadings,
        "genes": result.model.used,
        "device": method.device,
        "note": f"({method.solver}, {method.precision}, {method.passes} passes)",
    }


def main(name: str, contestant: str, gpu: str, path: str, output: str) -> None:
    """Run the workload `name` on the data in `path`, and save the result and any timings in `output`."""
    if contestant.startswith("scikit-learn"):  # which takes CuPy arrays only if SciPy is imported after this
        os.environ["SCIPY_ARRAY_API"] = "1"
    import numpy as np

    import gpupca
    from gpupca.check_gpu import workloads

    warnings.simplefilter("ignore")
    work = workloads.WORKLOADS[name]
    on_cpu = contestant == workloads.ON_CPU
    if contestant == work.peer or (work.start == "gpu" and not on_cpu):
        from gpupca.backend.cuda.cupy_import import cupy

        cupy.cuda.Device(int(gpu)).use()
    if work.is_command:
        np.savez(output, **_rapids_command(path, workloads.N_VARIABLE_GENES, workloads.N_COMPS))
        return
    data = pickle.loads(Path(path).read_bytes())
    matrix = data.on_gpu() if work.start == "gpu" and not on_cpu else data.on_host()
    if contestant == workloads.RAPIDS:
        call = partial(_rapids_call, _import_rapids(), matrix, workloads.N_COMPS)
    elif contestant == workloads.SCIKIT_LEARN:
        from sklearn.decomposition import PCA

        call = partial(_scikit_learn_call, PCA(workloads.N_COMPS, random_state=0), matrix)
    else:
        pca = partial(gpupca.pca, device="cpu" if on_cpu else f"gpu:{gpu}")
        call = partial(_gpupca_call, pca, matrix, workloads.N_COMPS)
    np.savez(output, **_timed_calls(call))


def _timed_calls(call: Callable[[], Found]) -> Found:
    """Repeat `call`, at least twice, and return its last result with the seconds of each run."""
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < _MOST_CALLS and sum(seconds) < _REPEAT_CALL_SECONDS):
        start = time.perf_counter()
        found = call()
        seconds.append(time.perf_counter() - start)
    return found | {"seconds": seconds}


def _gpupca_call(pca: Callable[..., Any], matrix: Any, n_comps: int) -> Found:
    return summarised(pca(matrix, n_comps))


def _scikit_learn_call(model: Any, matrix: Any) -> Found:
    import sklearn

    with sklearn.config_context(array_api_dispatch=True):
        model.fit_transform(matrix).get()
    genes = range(matrix.shape[1])
    return {
        "variance": model.explained_variance_.get(),
        "loadings": model.components_.get().T,
        "genes": genes,
    }


def _rapids_call(rsc: Any, matrix: Any, n_comps: int) -> Found:
    import anndata

    adata = anndata.AnnData(matrix)
    rsc.get.anndata_to_GPU(adata)
    rsc.pp.pca(adata, n_comps)
    return _from_slots(adata, range(adata.n_vars))


def _rapids_command(path: str, n_genes: int, n_comps: int) -> Found:
    """What a user of rapids-singlecell writes to get from a file of counts to components."""
    import anndata

    rsc = _import_rapids()
    adata = anndata.read_h5ad(path)
    rsc.get.anndata_to_GPU(adata)
    rsc.pp.normalize_total(adata)
    rsc.pp.log1p(adata)
    rsc.pp.highly_variable_genes(adata, n_top_genes=n_genes)
    rsc.pp.pca(adata, n_comps)
    return _from_slots(adata, adata.var["highly_variable"].to_numpy().nonzero()[0])


def _from_slots(adata: Any, genes: Any) -> Found:
    """The result in scanpy's slots of `adata`, brought to the host, for the positions `genes`."""
    from gpupca.backend.block import to_host

    to_host(adata.obsm["X_pca"])  # as gpupca's scores are
    loadings = to_host(adata.varm["PCs"])[genes]
    return {"variance": to_host(adata.uns["pca"]["variance"]), "loadings": loadings, "genes": genes}


def _import_rapids() -> Any:
    try:
        return importlib.import_module("rapids_singlecell")
    except ImportError:  # its preprocessing alone, for machines without the rest of RAPIDS
        return importlib.import_module("rsc_without_rapids").rsc


if __name__ == "__main__":
    main(*sys.argv[1:])
