"""Each feature on the GPU against the same call on the CPU, at sizes that suit no kernel."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import gpupca
from gpupca.backend.cuda.cupy_import import cupy
from gpupca.check_gpu.data import HostMatrix, compare, gene_names, shuffled_indices, simulate_counts, to_gpu
from gpupca.choices import Normalize

# Each has just over ten million values, from where the quick precisions are used.
_CELLS_SHAPE = 5003, 1999
_BULK_SHAPE = 403, 25_013
_FEWEST_ROWS = 151
_FEWEST_GENES = 301
_N_COMPS = 21
_SMALL_BUDGET_PER_VALUE = 12  # bytes, which is too little to cache or transform the matrix whole
_SMALLEST_BUDGET = 8 * 10**6


@dataclass(frozen=True)
class Feature:
    """A call that takes an AnnData and gpupca's keywords, and gives components."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    bulk: bool = False  # it is run on dense counts of a few samples, and else on sparse counts of cells
    call: Callable[..., Any] = gpupca.pca


@dataclass(frozen=True)
class Outcome:
    """How one feature did. `detail` is its errors against the CPU, or why it failed."""

    feature: str
    passed: bool
    detail: str
    seconds: float

    def __str__(self) -> str:
        return f"{'ok' if self.passed else 'FAILED':7}{self.feature:22}{self.seconds:5.1f} s  {self.detail}"


def _projected(adata: anndata.AnnData, n_comps: int, *, normalize: Normalize, **running: Any) -> Any:
    """The CPU's model with the scores that `project` gives, and the variances of those."""
    on_host = anndata.AnnData(_on_host(adata.X), adata.obs, adata.var)
    result = gpupca.pca(on_host, n_comps, normalize=normalize, device="cpu").project(adata, **running)
    vars(result)["variance"] = result.scores.var(axis=0, ddof=1, dtype=np.float64)
    return result


def _qc_components(adata: anndata.AnnData, n_comps: int, **options: Any) -> Any:
    return gpupca.qc(adata, n_comps=n_comps, **options).result


_LOGNORM = {"normalize": "lognorm"}
_VARIABLE = _LOGNORM | {"top_genes": 251}
FEATURES = (
    Feature("covariance solver", _LOGNORM | {"solver": "covariance"}),
    Feature("randomized solver", _LOGNORM | {"solver": "randomized"}),
    Feature("gram solver", {"normalize": "log2", "solver": "gram"}, bulk=True),
    Feature("scale and clip", _LOGNORM | {"scale": True, "max_value": 10}),
    Feature("variable genes", _VARIABLE),
    Feature("seurat_v3", _VARIABLE | {"gene_selection": "seurat_v3"}),
    Feature("batch_key", _VARIABLE | {"batch_key": "batch"}),
    Feature("Pearson residuals", _VARIABLE | {"normalize": "pearson"}),
    Feature("regress_out", _LOGNORM | {"regress_out": ["donor", "age"]}),
    Feature("pseudobulk", {"pseudobulk": "donor", "normalize": "log2"}),
    Feature("vst", {"normalize": "vst", "top_genes": 251}, bulk=True),
    Feature("logcpm", {"normalize": "logcpm", "top_genes": 251}, bulk=True),
    Feature("project", _LOGNORM, call=_projected),
    Feature("qc of cells", _VARIABLE | {"cells": True, "subject": "donor"}, call=_qc_components),
    Feature("qc of samples", {"normalize": "log2", "cells": False}, bulk=True, call=_qc_components),
)


def check_features(gpu: int, scale: float) -> Iterator[Outcome]:
    """Run each feature on that GPU, which is the current one, with `scale` times the usual rows and genes.

    It runs twice: on a CuPy matrix, whose indices are unsorted if it is sparse, and from the host within a
    small budget.
    """
    cells = simulate_counts(*_scaled(_CELLS_SHAPE, scale), density=0.16)
    bulk = simulate_counts(*_scaled(_BULK_SHAPE, scale), density=0.9).toarray()
    for feature in FEATURES:
        if feature.name == "seurat_v3" and find_spec("skmisc") is None:
            continue
        start = time.perf_counter()
        try:
            passed, detail = _check(feature, bulk if feature.bulk else cells, gpu)
        except Exception as error:  # a faulty card or driver can raise anything; the rest should still run
            passed = False
            detail = f"{type(error).__name__}: {error}"
        yield Outcome(feature=feature.name, passed=passed, detail=detail, seconds=time.perf_counter() - start)


def _check(feature: Feature, counts: HostMatrix, gpu: int) -> tuple[bool, str]:
    """Whether the GPU agrees with the CPU on `counts` (n_samples, n_genes), and the errors or the reason."""

    def run(matrix: Any, **running: Any) -> Any:
        return feature.call(_annotated(matrix), _N_COMPS, **feature.options, **running)

    expected = run(counts, device="cpu")
    on_gpu = to_gpu(counts if isinstance(counts, np.ndarray) else shuffled_indices(counts))
    budget = max(_SMALLEST_BUDGET, _SMALL_BUDGET_PER_VALUE * counts.shape[0] * counts.shape[1])
    if feature.options.get("solver") == "covariance":  # whose own matrices come on top
        budget += 64 * counts.shape[1] ** 2
    errors = []
    for matrix, gpu_memory in ((on_gpu, None), (counts, budget)):
        with _Allocations() as allocations:
            found = run(matrix, device=f"gpu:{gpu}", gpu_memory=gpu_memory)
        if allocations.n_bytes < counts.data.nbytes / 8:
            return False, "the GPU did not do the work"
        if not found.genes.index.equals(expected.genes.index):
            return False, "the GPU chose other genes than the CPU"
        errors.append(compare(found.variance, found.loadings, expected.variance, expected.loadings))
        first = found.scores[:, 0]
        expected_first = expected.scores[:, 0]
        if not np.abs(first - expected_first).max() <= 1e-3 * np.abs(expected_first).max():
            return False, "the GPU's scores differ from the CPU's"
    # Each of the two results may be off by what the contract allows.
    failed = [each for each in errors if not each.within_contract(times=2)]
    return not failed, str((failed or errors)[0])


class _Allocations(cupy.cuda.MemoryHook):
    """A count of the bytes that this thread asks CuPy's pools for."""

    name = "gpupca check-gpu"
    n_bytes = 0

    def malloc_preprocess(self, device_id: int, size: int, mem_size: int) -> None:
        self.n_bytes += size


def _scaled(shape: tuple[int, int], scale: float) -> tuple[int, int]:
    return max(_FEWEST_ROWS, int(shape[0] * scale)), max(_FEWEST_GENES, int(shape[1] * scale))


def _annotated(matrix: Any) -> anndata.AnnData:
    """An AnnData of `matrix` (n_samples, n_genes), with a random donor, batch and age for each sample."""
    n_rows, n_genes = matrix.shape
    rng = np.random.default_rng(0)
    columns = {
        "donor": pd.Categorical([f"donor{number}" for number in rng.permutation(n_rows) % 37]),
        "batch": pd.Categorical(rng.choice(["a", "b", "c"], n_rows)),
        "age": rng.uniform(20, 80, n_rows),
    }
    samples = pd.DataFrame(columns, index=[f"s{number}" for number in range(n_rows)])
    return anndata.AnnData(matrix, samples, pd.DataFrame(index=gene_names(n_genes)))


def _on_host(matrix: Any) -> HostMatrix:
    return matrix if sparse.issparse(matrix) else matrix.get()
