"""One contestant on one workload. It is run as a process of its own, so that its first call is cold."""

import importlib
import os
import pickle
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

_MOST_CALLS = 5
_REPEAT_SECONDS = 5  # once this much has been spent, one warm call is enough

type Found = dict[str, Any]  # variance, loadings (genes x components), and the positions of those genes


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
        call = partial(_rapids, _import_rapids(), matrix, workloads.N_COMPS)
    elif contestant == workloads.SCIKIT_LEARN:
        from sklearn.decomposition import PCA

        call = partial(_scikit_learn, PCA(workloads.N_COMPS, random_state=0), matrix)
    else:
        pca = partial(gpupca.pca, device="cpu" if on_cpu else f"gpu:{gpu}")
        call = partial(_gpupca, pca, matrix, workloads.N_COMPS)
    np.savez(output, **_timed(call))


def _timed(call: Callable[[], Found]) -> Found:
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < _MOST_CALLS and sum(seconds) < _REPEAT_SECONDS):
        start = time.perf_counter()
        found = call()
        seconds.append(time.perf_counter() - start)
    return found | {"seconds": seconds}


def _gpupca(pca: Callable[..., Any], matrix: Any, n_comps: int) -> Found:
    return summarised(pca(matrix, n_comps))


def _scikit_learn(model: Any, matrix: Any) -> Found:
    import sklearn

    with sklearn.config_context(array_api_dispatch=True):
        model.fit_transform(matrix).get()
    genes = range(matrix.shape[1])
    return {
        "variance": model.explained_variance_.get(),
        "loadings": model.components_.get().T,
        "genes": genes,
    }


def _rapids(rsc: Any, matrix: Any, n_comps: int) -> Found:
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
