"""The fitted model, which treats new samples as the training ones were, and its form in pca.h5ad.

The file has the result in scanpy's slots, and the model under `var["gpupca_*"]` and `uns["gpupca"]`.
"""

from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpupca import choices
from gpupca.decomposition import Decomposition, Method
from gpupca.errors import InputError
from gpupca.io.dataset import table_of
from gpupca.io.genes.names import with_symbols
from gpupca.io.output.h5ad import Slots, storable
from gpupca.io.storage.elements import read_element
from gpupca.missing import MissingValues
from gpupca.pipeline.covariates import Covariate
from gpupca.pipeline.options import named_columns
from gpupca.preprocess.normalize import normalization_named
from gpupca.preprocess.preparation import Clip, Preparation, Residualize
from gpupca.preprocess.values.summary import ValueSummary
from gpupca.solvers.centering import Scaling
from gpupca.version import __version__

FORMAT_VERSION = 2  # the newest; a file gets the oldest that can hold its model
_PREFIX = "gpupca_"  # of the model's columns in `var`
_METRICS = "gpupca_metrics"  # in `obsm`
_REFERENCE_FIELDS = ("residuals", "groups", "subject")


@dataclass(frozen=True, eq=False)
class InputValues:
    """What the fitted input held, which `project` compares new samples with."""

    kind: str = ""  # as `detect` names it; "" if it is not known
    cells: bool | None = None  # whether the rows were single cells, if that is known
    # Over "all" genes and the "used" ones: new data may have only the latter.
    scales: dict[str, ValueSummary] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Baseline:
    """How much the most expressed genes vary among the fitted samples.

    The components rest on the most variable genes, where a foreign sample stands out least: among hearts, a
    muscle is ordinary there, and far off on the genes that all hearts agree on.
    """

    genes: np.ndarray  # (n_chosen,) rising positions among the input's genes
    mean: np.ndarray  # (n_chosen,) normalised
    variance: np.ndarray  # (n_chosen,)
    left_out: np.ndarray  # (n_samples,) each fitted sample's deviation from the others

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """Each new sample's root mean square z-score. `values` (n_new, n_chosen) is NaN if absent."""
        squares = (values - self.mean) ** 2 / (self.variance + variance_floor(self.variance))
        return np.sqrt(np.nanmean(squares, axis=1))


def variance_floor(variance: np.ndarray) -> float:
    """What is added to each gene's variance, so that none weighs much by being steady in a few samples."""
    return float(np.median(variance))


@dataclass(frozen=True, eq=False)
class Model:
    """All that was fitted besides the loadings: what it takes to treat new samples as the training ones."""

    input_genes: pd.DataFrame
    named_genes: bool  # otherwise new data is matched by position
    preparation: Preparation
    scaling: Scaling  # of the used genes, as prepared
    pseudobulk: tuple[str, ...] = ()  # the columns by which cells were summed into the samples
    input_values: InputValues = field(default_factory=InputValues)
    covariates: tuple[Covariate, ...] = ()  # whose effects `preparation.residualize` subtracts
    excluded_genes: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))  # their input positions
    missing: MissingValues | None = None  # without it, a missing value in new samples is an error
    # What `qc` needs to judge new samples against these. The residuals are as `project` gives them.
    residuals: np.ndarray | None = None
    baseline: Baseline | None = None
    groups: tuple[str, ...] = ()
    subject: str | None = None

    @property
    def used(self) -> np.ndarray:
        """The rising positions (n_used,) of the used genes among the input's."""
        columns = self.preparation.columns
        return np.arange(len(self.input_genes)) if columns is None else columns

    def for_all_genes(self, values: np.ndarray) -> np.ndarray:
        """Spread values (n_used, ...) over all input genes, (n_input_genes, ...), with 0 where unused."""
        spread = np.zeros((len(self.input_genes), *values.shape[1:]), values.dtype)
        spread[self.used] = values
        return spread


def to_slots(
    pca: Decomposition, model: Model, metrics: pd.DataFrame | None, projected: bool = False
) -> Slots:
    """Lay out a result as the slots of an AnnData.

    `metrics` is what `qc` measured for each sample. With `projected`, the model was fitted on others.
    """
    var = _without_model(storable(model.input_genes)).assign(**_gene_columns(pca, model))
    scanpy_entry = {
        "params": {"zero_center": pca.method.center, "mask_var": _PREFIX + "used"},
        "variance": pca.variance,
        "variance_ratio": pca.variance_ratio,
    }
    uns = {"pca": scanpy_entry, "gpupca": _model_entry(pca.method, model, projected)}
    obs = storable(pca.samples)
    obsm = {"X_pca": pca.scores}
    if metrics is not None:  # as categories, a million statuses take a megabyte
        columns = (
            (name, column if column.dtype.kind in "iuf" else column.astype("category"))
            for name, column in metrics.items()
        )
        obsm[_METRICS] = table_of(obs.index, columns).set_axis(obs.index)
    return Slots(obs=obs, var=var, uns=uns, obsm=obsm, varm={"PCs": model.for_all_genes(pca.loadings)})


def _gene_columns(pca: Decomposition, model: Model) -> dict[str, np.ndarray]:
    """The model's columns of `var`, each (n_input_genes,)."""
    preparation = model.preparation
    of_used = {
        "used": np.ones(len(model.used), bool),
        "variance": pca.gene_variance,
        "mean": model.scaling.mean,
        "centre": model.scaling.shift,
        "weight": model.scaling.inverse_scale,
    }
    if preparation.clip:
        of_used |= preparation.clip.gene_parameters
    columns = {name: model.for_all_genes(values) for name, values in of_used.items()}
    if preparation.normalization:
        columns |= preparation.normalization.gene_parameters
    if model.missing is not None and model.missing.means is not None:
        columns["fill"] = model.missing.means
    return {_PREFIX + name: values for name, values in columns.items()}


def _model_entry(method: Method, model: Model, projected: bool) -> dict[str, Any]:
    """What `uns["gpupca"]` holds: the method, and all of the model that is not a column of `var`."""
    normalization = model.preparation.normalization
    residualize = model.preparation.residualize
    input_values = model.input_values
    summed_by = model.pseudobulk[0] if len(model.pseudobulk) == 1 else model.pseudobulk
    entry = {
        "format_version": _format_version(model),
        "version": __version__,
        "method": _without_none(asdict(method)),
        "normalization": normalization.other_parameters if normalization else {},
        "values": input_values.kind,
        "excluded_genes": model.excluded_genes,
        "named_genes": model.named_genes,
        "projected": projected,
        "scales": {genes: vars(summary) for genes, summary in input_values.scales.items()},
        **_without_none({"cells": input_values.cells, "pseudobulk": summed_by}),
        **_without_none({name: getattr(model, name) for name in _REFERENCE_FIELDS}),
    }
    if model.missing is not None:
        entry["missing"] = {"rule": model.missing.rule, "zeros": model.missing.zeros}
    if model.baseline is not None:
        entry["baseline"] = dict(vars(model.baseline))
    if residualize is not None:
        entry["effects"] = residualize.effects
        entry["covariates"] = {
            str(number): _without_none(vars(covariate)) for number, covariate in enumerate(model.covariates)
        }
    return entry


def _format_version(model: Model) -> int:
    """The oldest version of the file that can hold the model."""
    if model.covariates or len(model.pseudobulk) > 1:
        return 2
    normalization = model.preparation.normalization
    return normalization.format_version if normalization else 1


def read(path: Path) -> tuple[Decomposition, Model, pd.DataFrame | None, bool]:
    """Read back what `to_slots` was given: the decomposition, the model, the metrics and `projected`."""
    import h5py

    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        with path.open("rb") as handle, h5py.File(handle) as file:  # a Python file needs no HDF5 lock
            if "uns/gpupca" not in file:
                raise InputError(f"{path} is not a gpupca result. Make one with `gpupca pca` or `gpupca qc`")
            entry = read_element(file["uns/gpupca"])
            if entry["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} was written by the newer gpupca {entry['version']}. Upgrade to read it"
                )
            obs = read_element(file["obs"])
            var = read_element(file["var"])
            scores = read_element(file["obsm/X_pca"])
            loadings = read_element(file["varm/PCs"])
            variance = read_element(file["uns/pca/variance"])
            metrics = read_element(file["obsm"][_METRICS]) if _METRICS in file["obsm"] else None
        method = _restored_method(entry["method"])
        model = _restored_model(entry, method, var, n_samples=len(obs))
        decomposition = Decomposition(
            scores=scores,
            loadings=loadings[model.used],
            variance=variance,
            gene_variance=_used_column(var, model.used, "variance"),
            samples=obs,
            genes=model.input_genes.iloc[model.used],
            method=method,
        )
        return decomposition, model, metrics, bool(entry.get("projected", False))
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is damaged or not a gpupca result: {error}") from error


def _restored_model(entry: dict[str, Any], method: Method, var: pd.DataFrame, n_samples: int) -> Model:
    """Rebuild the model from `uns["gpupca"]` and `var`. A KeyError says how the file is damaged."""
    if len(var) != method.n_input_genes:
        raise KeyError(f"it has {len(var):,} of its {method.n_input_genes:,} genes")
    used = np.flatnonzero(var[_PREFIX + "used"])
    preparation, covariates = _restored_preparation(entry, method, var, used)
    scales = {genes: ValueSummary(**summary) for genes, summary in entry.get("scales", {}).items()}
    model = Model(
        input_genes=with_symbols(_without_model(var)),
        named_genes=bool(entry["named_genes"]),
        preparation=preparation,
        scaling=Scaling(
            mean=_used_column(var, used, "mean"),
            shift=_used_column(var, used, "centre"),
            inverse_scale=_used_column(var, used, "weight"),
        ),
        pseudobulk=named_columns("pseudobulk", _plain(entry.get("pseudobulk"))),
        input_values=InputValues(kind=entry["values"], cells=_plain(entry.get("cells")), scales=scales),
        covariates=covariates,
        baseline=Baseline(**entry["baseline"]) if "baseline" in entry else None,
        missing=_restored_missing(entry.get("missing"), var),
        **{name: _plain(entry[name]) for name in (*_REFERENCE_FIELDS, "excluded_genes") if name in entry},
    )
    if model.residuals is not None and len(model.residuals) != n_samples:  # the file's samples were cut
        return replace(model, residuals=None, baseline=None)
    return model


def _restored_preparation(
    entry: dict[str, Any], method: Method, var: pd.DataFrame, used: np.ndarray
) -> tuple[Preparation, tuple[Covariate, ...]]:
    """Rebuild the fitted steps, and the covariates whose effects they subtract."""

    def input_column(name: str) -> np.ndarray | None:
        return var[_PREFIX + name].to_numpy() if _PREFIX + name in var else None

    if method.normalize not in choices.NORMALIZATIONS:
        raise KeyError(f"it names the unknown normalisation {method.normalize!r}")
    kind = normalization_named(method.normalize)
    parameters = {name: _plain(value) for name, value in entry["normalization"].items()}
    normalization = None if kind is None else kind.restored(input_column, parameters)
    clip = None if method.max_value is None else Clip.restored(partial(_used_column, var, used), {})
    covariates = _restored_covariates(entry["covariates"]) if method.regress_out else ()
    residualize = Residualize(entry["effects"]) if covariates else None
    n_design_columns = 1 + sum(covariate.width for covariate in covariates)
    if residualize and residualize.effects.shape != (len(used), n_design_columns):
        raise KeyError("its effects do not match its genes and covariates")
    preparation = Preparation(
        normalization=normalization,
        columns=used if len(used) < len(var) else None,
        clip=clip,
        residualize=residualize,
    )
    return preparation, covariates


def _restored_missing(stored: dict[str, Any] | None, var: pd.DataFrame) -> MissingValues | None:
    if stored is None:
        return None
    means = var[_PREFIX + "fill"].to_numpy() if stored["rule"] == "mean" else None
    return MissingValues(rule=stored["rule"], zeros=bool(stored["zeros"]), means=means)


def _restored_method(stored: dict[str, Any]) -> Method:
    """Rebuild the method. A file holds no field that is None or empty, and an earlier release wrote fewer."""
    known = {field.name: _plain(stored[field.name]) for field in fields(Method) if field.name in stored}
    required: dict[str, Any] = {field.name: None for field in fields(Method) if field.default is MISSING}
    return Method(**required | known)


def _restored_covariates(stored: dict[str, dict[str, Any]]) -> tuple[Covariate, ...]:
    entries = (stored[str(number)] for number in range(len(stored)))
    return tuple(Covariate(**{name: _plain(value) for name, value in entry.items()}) for entry in entries)


def _used_column(var: pd.DataFrame, used: np.ndarray, name: str) -> np.ndarray:
    """One of the model's columns of `var`, for the used genes, (n_used,)."""
    return var[_PREFIX + name].to_numpy()[used]


def _without_model(var: pd.DataFrame) -> pd.DataFrame:
    return var.loc[:, [not name.startswith(_PREFIX) for name in var.columns]]


def _without_none(values: dict[str, Any]) -> dict[str, Any]:
    """The values as anndata can write them: without None and empty tuples, and with other tuples as lists."""
    given = {name: value for name, value in values.items() if value is not None}
    given = {name: value for name, value in given.items() if not isinstance(value, tuple) or value}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}


def _plain(value: Any) -> Any:
    """Turn what the file gives back into Python's own types: text arrays to tuples, and NumPy scalars."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "OUT":
        return tuple(map(str, value))
    return value.item() if isinstance(value, np.generic) else value
