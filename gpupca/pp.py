"""`gpupca.pp.pca`, which stands in for `scanpy.pp.pca`."""

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import distributions
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.abc import CSCDataset, CSRDataset
from numpy.typing import DTypeLike

from gpupca.api.arguments import Names
from gpupca.api.result import PCAResult
from gpupca.backend.block import to_host
from gpupca.decomposition import make_largest_loadings_positive
from gpupca.errors import InputError
from gpupca.io.binary.annotated import from_anndata
from gpupca.io.dataset import Dataset, ReadOptions, with_storable_titles
from gpupca.io.storage.matrices import matrix_source
from gpupca.messages import listing, say
from gpupca.pipeline.defaults import DEFAULT_COMPONENTS
from gpupca.pipeline.fit import fit
from gpupca.pipeline.options import Options, check_switch

__all__ = ["pca"]

_SOLVERS = ("auto", "arpack", "covariance_eigh", "full", "lobpcg", "randomized", "tsqr")
_HIGHLY_VARIABLE = "highly_variable"


class PcaResult(NamedTuple):
    """What `out=True` returns, with the fields of `scanpy.pp.PcaResult`."""

    embedding: np.ndarray
    loadings: np.ndarray


class _Places(NamedTuple):
    """The keys that are written."""

    obsm: str
    varm: str | None
    uns: str


def pca(
    data: Any,
    n_comps: int | None = None,
    *,
    layer: str | None = None,
    obsm: str | None = None,
    use: Any = None,
    mask_var: Any = ...,
    mask: Any = ...,
    use_highly_variable: bool | None = None,
    zero_center: bool = True,
    svd_solver: str | None = None,
    chunked: bool = False,
    chunk_size: int | None = None,
    random_state: Any = 0,
    rng: Any = None,
    return_info: bool = False,
    dtype: DTypeLike = "float32",
    out: Any = False,
    key_added: str | None = None,
    copy: bool = False,
    regress_out: Names | None = None,
    preserve: Names | None = None,
    device: str = "auto",
    threads: int | None = None,
    memory: str | int | None = None,
    gpu_memory: str | int | None = None,
    client: Any = None,
) -> Any:
    """`scanpy.pp.pca`, with its arguments, defaults, signs and slots. The values are taken as they are.

    Args:
        data: An AnnData (backed too), or a NumPy, SciPy, CuPy or Dask matrix with cells in rows.
        n_comps: By default 50, or one less than the shorter side.
        layer: Use this layer instead of `X`.
        obsm: Use this embedding instead of `X`. Its loadings go to `uns["pca"]["components"]`.
        use: Either of those as scanpy 1.13 names them, such as "layers.counts" or `A.obsm["protein"]`.
        mask_var: A true-or-false `var` column or a mask. By default "highly_variable", if there is such a
            column. None means what it does in the installed scanpy: all genes, but the default since 1.13.
        mask: The same; also as scanpy 1.13 names a column, such as "var.highly_variable". None is all genes.
        use_highly_variable: The older way to set `mask_var` to "highly_variable" or None.
        zero_center: If false, a truncated SVD, whose reported variances are those of the scores.
        svd_solver: Any of scanpy's names. They all give the exact result by the quickest solver.
        chunked: Implies `zero_center`, as in scanpy. Data is always read in blocks, sized by `memory`.
        chunk_size: Not needed, for the same reason.
        random_state: A whole number seeds the iterations; the components do not depend on it.
        rng: The same.
        return_info: For a matrix: return scores, components, variance ratios and variances.
        dtype: Of the scores.
        out: As in scanpy 1.13. True returns the embedding and loadings and writes nothing. An `obsm` array,
            such as "obsm.k", is like `key_added`. A mapping names the place of "embedding" and "loadings".
        key_added: Write under this key instead of "X_pca", "PCs" and "pca".
        copy: Return a copy in memory with the result, and leave `data` unchanged.
        regress_out, preserve: Columns of `obs`, as for `gpupca.pca`. They stand in for a call of
            `scanpy.pp.regress_out`, and leave the matrix as it is. As there, a column of numbers in
            `regress_out` has a linear effect, so make numbered batches a category.
        device, threads, memory, gpu_memory, client: As for `gpupca.pca`.

    Returns:
        For an AnnData, None, the copy, or what `out` asks for. For a matrix, its scores as a NumPy array.

    Example:
        >>> import anndata, numpy, gpupca
        >>> adata = anndata.AnnData(numpy.random.default_rng(0).normal(size=(30, 8)))
        >>> gpupca.pp.pca(adata, 3)
        >>> adata.obsm["X_pca"].shape, adata.varm["PCs"].shape
        ((30, 3), (8, 3))
    """
    if svd_solver not in (None, *_SOLVERS):
        raise InputError(f"svd_solver should be one of {listing(_SOLVERS, 10)}, not {svd_solver!r}")
    for name, value in {"zero_center": zero_center, "chunked": chunked, "copy": copy}.items():
        if value is not None:
            check_switch(name, value)
    if chunked and not zero_center:
        say("chunked centres the data whatever zero_center says, as in scanpy.")
        zero_center = True
    adata = data if isinstance(data, AnnData) else None
    if adata is not None and adata.isbacked and adata.is_view and not copy and out is not True:
        raise InputError(
            "A view of a backed AnnData cannot hold results. Choose genes with mask_var, load the view with "
            "copy=True, or stream it with gpupca.pca(view)"
        )
    places = _places(out, key_added, copy=copy, is_anndata=adata is not None)
    score_type = np.dtype(dtype)
    slot = _slot(layer, obsm, use)
    seed = random_state if rng is None else rng
    options = Options(
        center=bool(zero_center),
        seed=int(seed) if isinstance(seed, Integral) else 0,
        regress_out=regress_out,
        preserve=preserve,
        device=device,
        threads=threads,
        memory=memory,
        gpu_memory=gpu_memory,
        client=client,
    )
    reading = options.reading(orient_frames=False)
    dataset = _from_matrix(data, slot, reading) if adata is None else _from_slot(adata, slot, reading)
    if options.regress_out:
        dataset, options = _with_covariates(dataset, options, adata)
    var = None if adata is None or "obsm" in slot else adata.var
    asked = _asked_mask(var, mask_var, mask, use_highly_variable)
    genes = _gene_mask(asked, var, len(dataset.genes), embedding="obsm" in slot)
    n_comps = _n_comps(n_comps, len(dataset.samples), len(dataset.genes) if genes is None else genes.sum())
    decomposition, model = fit(dataset, replace(options, n_comps=n_comps, genes=genes), will_project=False)
    result = PCAResult(**vars(decomposition), model=model)

    scores, *rest = _as_scanpy_reports(result)
    scores = scores.astype(score_type, copy=False)
    working_type = np.float32 if dataset.matrix.dtype == np.float32 else np.float64
    loadings, ratio, variance = (array.astype(working_type) for array in rest)
    if adata is None:
        return (scores, loadings.T, ratio, variance) if return_info else scores
    if genes is not None:
        loadings = result.model.for_all_genes(loadings.astype(np.float64))
    if places is None:
        return PcaResult(scores, loadings)
    if copy:
        adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    column = asked if isinstance(asked, str) else None
    # scanpy's `ingest` reads the first of these in 1.11, and the second in 1.13.
    masks = {"use_highly_variable": column == _HIGHLY_VARIABLE, "mask_var": column or genes}
    params: dict[str, Any] = {"zero_center": zero_center, **masks, **slot}
    if options.regress_out:
        params["regress_out"] = list(options.regress_out)
    if options.preserve:
        params["preserve"] = list(options.preserve)
    entry = {"params": params, "variance": variance, "variance_ratio": ratio}
    adata.obsm[places.obsm] = scores
    if "obsm" in slot:
        entry["components"] = loadings
    elif places.varm is not None:
        adata.varm[places.varm] = loadings
    adata.uns[places.uns] = entry
    return adata if copy else None


def _places(out: Any, key_added: str | None, *, copy: bool, is_anndata: bool) -> _Places | None:
    """Decide under which keys the outputs are written. None means that they are returned instead."""
    if out is False:
        return _Places(obsm=key_added or "X_pca", varm=key_added or "PCs", uns=key_added or "pca")
    if not is_anndata:
        raise InputError("out needs an AnnData. For a matrix, use return_info")
    if out is True and copy:
        raise InputError("out=True writes nothing, so it cannot go with copy")
    if out is True:
        return None
    if key_added is not None:
        raise InputError("out and key_added each name the outputs: give only one")
    if not isinstance(out, Mapping):
        key = _output_key(out, "obs")
        return _Places(obsm=key, varm=key, uns=key)
    if "embedding" not in out or not set(out) <= set(PcaResult._fields):
        raise InputError(
            f"out should have the key 'embedding', and perhaps 'loadings'. It has {listing(out)}"
        )
    key = _output_key(out["embedding"], "obs")
    return _Places(
        obsm=key,
        varm=_output_key(out["loadings"], "var") if "loadings" in out else None,
        uns="pca" if key == "X_pca" else key,
    )


def _output_key(place: Any, dim: str) -> str:
    """The key of an array of `obsm` or `varm` that is named like "obsm.k" or `A.obsm["k"]`."""
    if isinstance(place, str) and place.startswith(f"{dim}m."):
        return place.partition(".")[2]
    if type(place).__name__ == "MultiAcc" and place.dim == dim:
        return place.k
    raise InputError(f"out should name an array of {dim}m, such as '{dim}m.pca', not {place!r}")


def _slot(layer: str | None, obsm: str | None, use: Any) -> dict[str, str]:
    """The matrix to use, as `params` records it: a layer, an embedding, or nothing for `X`."""
    given = {"layer": layer, "obsm": obsm, "use": use}
    slot = {name: key for name, key in given.items() if key is not None}
    if len(slot) > 1:
        raise InputError(f"{' and '.join(slot)} each choose a matrix: give only one")
    if use is None:
        return slot
    try:
        from anndata.acc import A, LayerAcc, MultiAcc
    except ImportError as error:
        raise InputError("use needs anndata 0.13.3 or newer: give layer or obsm instead") from error
    accessor = A.resolve(use, vec=False, strict=False) if isinstance(use, str) else use
    if isinstance(accessor, LayerAcc):
        return {} if accessor.k is None else {"layer": accessor.k}
    if isinstance(accessor, MultiAcc) and accessor.dim == "obs":
        return {"obsm": accessor.k}
    raise InputError(f"use should name X, a layer or an obsm array, not {use!r}")


def _from_matrix(matrix: Any, slot: dict[str, str], reading: ReadOptions) -> Dataset:
    if slot:
        raise InputError(f"{listing(slot)} needs an AnnData, not a {type(matrix).__name__}")
    source = matrix_source(matrix, "the array", 0, reading)
    n_cells, n_genes = source.shape
    return Dataset(
        matrix=source,
        samples=pd.DataFrame(index=range(n_cells)),
        genes=pd.DataFrame(index=range(n_genes)),
        name="the array",
        from_file=False,
    )


def _from_slot(adata: AnnData, slot: dict[str, str], reading: ReadOptions) -> Dataset:
    """Make a dataset of one of an AnnData's matrices.

    A matrix at hand is taken without `obs` and `var`, which the general reader would copy.
    """
    layer = slot.get("layer")
    obsm = slot.get("obsm")
    if obsm is None and not adata.isbacked:
        matrix = adata.X if layer is None else adata.layers.get(layer)
        if matrix is not None and not isinstance(matrix, CSRDataset | CSCDataset):
            cells = pd.DataFrame(index=adata.obs_names)
            genes = pd.DataFrame(index=adata.var_names)
            source = matrix_source(matrix, "the AnnData", 0, reading)
            return Dataset(matrix=source, samples=cells, genes=genes, name="the AnnData", from_file=False)
    return from_anndata(adata, replace(reading, layer=layer if obsm is None else f"obsm/{obsm}"))


def _with_covariates(dataset: Dataset, options: Options, adata: AnnData | None) -> tuple[Dataset, Options]:
    """Give the dataset the columns of `obs`, and have the options read `regress_out` as scanpy does."""
    if adata is None:
        raise InputError("regress_out names columns of obs, so it needs an AnnData")
    obs = with_storable_titles(adata.obs)
    # scanpy fits a line to any column of numbers.
    numeric = [name for name in options.regress_out if name in obs and obs[name].dtype.kind in "iuf"]
    return replace(dataset, samples=obs), replace(options, numeric=numeric)


def _asked_mask(var: Any, mask_var: Any, mask: Any, use_highly_variable: bool | None) -> Any:
    """The caller's choice of genes: a column's name, an array, or None for all genes."""
    if isinstance(mask, str):
        mask = mask.removeprefix("var.")
    elif type(getattr(mask, "acc", None)).__name__ == "MetaAcc" and mask.acc.dim == "var":  # A.var[...]
        mask = mask.idx
    if mask_var is None and _scanpy_ignores_none():
        mask_var = ...
    given = [choice for choice in (mask_var, mask) if choice is not ...]
    if use_highly_variable is not None:
        given.append(_HIGHLY_VARIABLE if use_highly_variable else None)
    if len(given) > 1:
        raise InputError("mask_var, mask and use_highly_variable each choose genes: give only one")
    if given:
        return given[0]
    return _HIGHLY_VARIABLE if var is not None and _HIGHLY_VARIABLE in var.columns else None


def _scanpy_ignores_none() -> bool:
    """Whether the installed scanpy takes None for the default of `mask_var`.

    It does since 1.13. Before, None asked for all genes.
    """
    releases = (re.findall(r"\d+", found.version)[:2] for found in distributions(name="scanpy"))
    return tuple(map(int, next(releases, []))) >= (1, 13)


def _gene_mask(asked: Any, var: Any, n_genes: int, *, embedding: bool) -> np.ndarray | None:
    """Turn that choice into a mask (n_genes,), or None for all genes."""
    if asked is None:
        return None
    if embedding:
        raise InputError("mask_var chooses genes, and the columns of an obsm array are not genes")
    if isinstance(asked, str):
        if var is None or asked not in var.columns:
            raise InputError(f"mask_var names the column var['{asked}'], which the data does not have")
        asked = var[asked]
    genes = np.array(to_host(asked))
    if genes.dtype != bool or genes.shape != (n_genes,):
        raise InputError(
            f"mask_var should hold true or false for each of {n_genes:,} genes, and holds "
            f"{genes.size:,} values of type {genes.dtype}"
        )
    return genes


def _n_comps(asked: int | None, n_cells: int, n_genes: int) -> int:
    """The number of components to compute. The default follows scanpy's settings, if it is imported."""
    most = min(n_cells, n_genes) - 1
    if most < (1 if asked is None else 0):
        raise InputError(f"{n_cells:,} cells x {n_genes:,} genes are too few for PCA")
    settings = getattr(sys.modules.get("scanpy"), "settings", None)
    return min(getattr(settings, "N_PCS", DEFAULT_COMPONENTS), most) if asked is None else asked


def _as_scanpy_reports(result: PCAResult) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Give the scores, loadings, variance ratios and variances by scanpy's conventions.

    The result's own scores and loadings are reused, and their signs change in place.
    """
    scores = result.scores
    loadings = result.loadings
    make_largest_loadings_positive(result)
    if result.method.center:
        return scores, loadings, result.variance_ratio, result.variance
    # TruncatedSVD reports variances about the mean, with divisor n.
    variance = np.array([column.var(dtype=np.float64) for column in scores.T])
    total = (result.gene_variance * (1 - 1 / len(scores)) - result.model.scaling.mean**2).sum()
    return scores, loadings, variance / total, variance
