"""One contestant on one workload: `python -m benchmarks.contestants WORKLOAD NAME OUTPUT`."""

import gc
import sys
import time
import warnings
from functools import partial

import numpy as np

from benchmarks.workloads import ATLAS, WORKLOADS, Workload

_REPEAT_SECONDS, _MOST_CALLS = 5, 3


def gpupca(matrix, work: Workload, solver="auto"):
    import gpupca

    if work in ATLAS.values():
        return gpupca_atlas(matrix, work, solver)
    pca = gpupca.pca  # which loads the library

    def call():
        result = pca(matrix, device="cpu", solver=solver, **work.options)
        print(result.method.solver, result.method.precision, result.method.passes, "passes")
        return result.variance, result.loadings

    return call


def scanpy(matrix, work: Workload, solver=None, dtype=None):
    import anndata
    import scanpy as sc

    matrix = matrix if dtype is None else matrix.astype(dtype)

    def call():
        adata = anndata.AnnData(matrix.copy() if work.options.get("scale") else matrix)
        if work.options.get("scale"):
            sc.pp.scale(adata, max_value=work.options["max_value"])
        sc.pp.pca(adata, work.n_comps, svd_solver=solver)
        return adata.uns["pca"]["variance"], adata.varm["PCs"]

    return call


def gpupca_atlas(matrix, work: Workload, solver="auto", plain=False):
    import anndata

    import gpupca

    adata = anndata.AnnData(matrix, work.data.cells())

    def call():
        result = gpupca.pca(adata, device="cpu", solver=solver, **{} if plain else work.options)
        print(result.method.solver, result.method.precision, result.method.passes, "passes")
        return () if plain else (result.variance, result.loadings, result.model.used)

    return call


def scanpy_atlas(matrix, work: Workload, solver=None):
    """scanpy's quickest way, which changes the matrix in place."""
    import anndata
    import scanpy as sc

    adata, options = anndata.AnnData(matrix, work.data.cells()), work.options

    def call():
        if "regress_out" in options:
            sc.pp.regress_out(adata, options["regress_out"])
        elif "batch_key" in options:
            sc.pp.normalize_total(adata)
            sc.pp.log1p(adata)
            sc.pp.highly_variable_genes(
                adata, n_top_genes=options["top_genes"], batch_key=options["batch_key"]
            )
        if options.get("normalize") == "pearson":
            sc.experimental.pp.recipe_pearson_residuals(
                adata, n_top_genes=options["top_genes"], check_values=False, kwargs_pca={"svd_solver": solver}
            )
        else:
            sc.pp.pca(adata, work.n_comps, svd_solver=solver)
        genes = np.flatnonzero(adata.var.get("highly_variable", np.ones(adata.n_vars)))
        return adata.uns["pca"]["variance"], adata.varm["PCs"][genes], genes

    return call


def scranpy(matrix, work: Workload):
    import psutil
    import scranpy

    def call():
        result = scranpy.run_pca(
            matrix.T, number=work.n_comps, num_threads=len(psutil.Process().cpu_affinity())
        )
        return np.asarray(result["variance_explained"]), np.asarray(result["rotation"])

    return call


def scikit_learn(matrix, work: Workload):
    from sklearn.decomposition import PCA

    def call():
        model = PCA(work.n_comps, svd_solver="full")
        model.fit_transform(matrix)
        return model.explained_variance_, model.components_.T

    return call


CALLS = {
    "gpupca": gpupca,
    **{f"gpupca {name}": partial(gpupca, solver=name) for name in ("covariance", "gram", "randomized")},
    "scanpy": scanpy,
    "scanpy covariance_eigh": partial(scanpy, solver="covariance_eigh"),
    "scanpy atlas": scanpy_atlas,
    "scanpy atlas covariance_eigh": partial(scanpy_atlas, solver="covariance_eigh"),
    "plain PCA": partial(gpupca_atlas, plain=True),
    "scanpy float64": partial(scanpy, dtype=np.float64),
    "scanpy covariance_eigh float64": partial(scanpy, solver="covariance_eigh", dtype=np.float64),
    "scranpy": scranpy,
    "scikit-learn full": scikit_learn,
}


def time_calls(work: Workload, name: str) -> dict:
    matrix = work.data.matrix()
    call, seconds = CALLS[name](matrix, work), []
    # A call too long to repeat hides its warming up in any case.
    while len(seconds) < _MOST_CALLS and sum(seconds) < _REPEAT_SECONDS * (2 if len(seconds) < 2 else 1):
        if seconds and name.startswith("scanpy atlas"):  # a copy for each call would double its memory
            del call, matrix
            gc.collect()
            call = CALLS[name](matrix := work.data.matrix(), work)
        start = time.perf_counter()
        found = call()
        seconds.append(time.perf_counter() - start)
    return dict(zip(("variance", "loadings", "genes"), found, strict=False)) | {"seconds": seconds}


def peer_pipeline(work: Workload, name: str) -> dict:
    """What a user of scanpy writes to get from a file to components."""
    import scanpy as sc

    adata, pp = _read(work), sc.pp
    if work.options.get("normalize"):
        pp.normalize_total(adata)
        pp.log1p(adata)
        pp.highly_variable_genes(adata, n_top_genes=work.options["top_genes"])
    else:
        ranks = np.argsort(np.argsort(-adata.X.var(axis=0)))
        adata.var["highly_variable"] = ranks < work.options["top_genes"]
    pp.pca(adata, work.n_comps, **({"svd_solver": name.split()[1]} if " " in name else {}))
    genes = np.flatnonzero(adata.var["highly_variable"])
    return {
        "variance": adata.uns["pca"]["variance"],
        "loadings": adata.varm["PCs"][genes],
        "genes": genes,
    }


def _read(work: Workload):
    import anndata
    import scanpy as sc

    path = work.data.path()
    if path.suffix == ".csv":
        import pandas as pd

        return anndata.AnnData(pd.read_csv(path, index_col=0, engine="pyarrow").T)
    if path.suffix == ".loom":  # which scanpy no longer reads
        import loompy

        with loompy.connect(path, "r", validate=False) as loom:
            return anndata.AnnData(loom.sparse().T.tocsr().astype(np.float32))
    return {".h5ad": anndata.read_h5ad, ".zarr": anndata.read_zarr, ".h5": sc.read_10x_h5}[path.suffix](path)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    workload, contestant, output = WORKLOADS[sys.argv[1]], *sys.argv[2:]
    np.savez(output, **(peer_pipeline if workload.is_process else time_calls)(workload, contestant))
