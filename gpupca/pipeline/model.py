"""The fitted model, which treats new samples as the training ones were, and its form in pca.h5ad.

The file has the result in scanpy's slots, and the model under `var["gpupca_*"]` and `uns["gpupca"]`.
"""

from dataclasses import MISSING, asdict, dataclass, field, fields, replace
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
_PREFIX, _METRICS = "gpupca_", "gpupca_metrics"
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
    covariates: tuple[Covariate, ...] = ()  # whose effects `preparation.correction` subtracts
    excluded_genes: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))  # their input positions
    missing: MissingValues | None = None  # without it, a missing value in new samples is an error
    # What `qc` needs to judge new samples against these. The residuals are as `project` gives them.
    residuals: np.ndarray | None = None
    baseline: Baseline | None = None
    groups: tuple[str, ...] = ()
    subject: str | None = None

    @property
    def used(self) -> np.ndarray:
        columns = self.preparation.columns
        return np.arange(len(self.input_genes)) if columns is None else columns

    def for_all_genes(self, values: np.ndarray) -> np.ndarray:
        """A row for each input gene, zero where unused, from a row for each used one."""
        spread = np.zeros((len(self.input_genes), *values.shape[1:]), values.dtype)
        spread[self.used] = values
        return spread


def to_slots(
    pca: Decomposition, model: Model, metrics: pd.DataFrame | None, projected: bool = False
) -> Slots:
    """`metrics` is what `qc` measured for each sample. With `projected`, the model was fitted on others."""
    normalization, clip = model.preparation.normalization, model.preparation.clip
    per_gene = {"used": np.ones(len(model.used), bool), "variance": pca.gene_variance}
    per_gene |= {
        "mean": model.scaling.mean,
        "centre": model.scaling.shift,
        "weight": model.scaling.inverse_scale,
    }
    per_gene |= clip.gene_parameters if clip else {}
    per_gene = {name: model.for_all_genes(values) for name, values in per_gene.items()}
    per_gene |= normalization.gene_parameters if normalization else {}
    if model.missing is not None and model.missing.means is not None:
        per_gene["fill"] = model.missing.means
    var = storable(model.input_genes)
    var = _without_model(var).assign(**{_PREFIX + k: v for k, v in per_gene.items()})

    params = {"zero_center": pca.method.center, "mask_var": _PREFIX + "used"}
    held, summed_by = model.input_values, model.pseudobulk
    own = {
        "format_version": _format_version(model),
        "version": __version__,
        "method": _without_none(asdict(pca.method)),
        "normalization": normalization.other_parameters if normalization else {},
        "values": held.kind,
        "excluded_genes": model.excluded_genes,
        "named_genes": model.named_genes,
        "projected": projected,
        "scales": {genes: vars(scale) for genes, scale in held.scales.items()},
        **_without_none(
            {"cells": held.cells, "pseudobulk": summed_by[0] if len(summed_by) == 1 else summed_by}
        ),
        **_without_none({name: getattr(model, name) for name in _REFERENCE_FIELDS}),
    }
    if model.missing is not None:
        own["missing"] = {"rule": model.missing.rule, "zeros": model.missing.zeros}
    if model.baseline is not None:
        own["baseline"] = dict(vars(model.baseline))
    if (residualize := model.preparation.residualize) is not None:
        own["effects"] = residualize.effects
        own["covariates"] = {str(number): _without_none(vars(c)) for number, c in enumerate(model.covariates)}
    summary = {"params": params, "variance": pca.variance, "variance_ratio": pca.variance_ratio}
    obs, obsm = storable(pca.samples), {"X_pca": pca.scores}
    if metrics is not None:  # as categories, a million statuses take a megabyte
        columns = (
            (name, c if c.dtype.kind in "iuf" else c.astype("category")) for name, c in metrics.items()
        )
        obsm[_METRICS] = table_of(obs.index, columns).set_axis(obs.index)
    return Slots(obs, var, {"pca": summary, "gpupca": own}, obsm, {"PCs": model.for_all_genes(pca.loadings)})


def _format_version(model: Model) -> int:
    """The oldest version of the file that can hold the model."""
    if model.covariates or len(model.pseudobulk) > 1:
        return 2
    normalization = model.preparation.normalization
    return normalization.format_version if normalization else 1


def read(path: Path) -> tuple[Decomposition, Model, pd.DataFrame | None, bool]:
    """What `to_slots` was given."""
    import h5py

    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        with path.open("rb") as handle, h5py.File(handle) as file:  # a Python file needs no HDF5 lock
            if "uns/gpupca" not in file:
                raise InputError(f"{path} is not a gpupca result. Make one with `gpupca pca` or `gpupca qc`")
            own = read_element(file["uns/gpupca"])
            if own["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} was written by the newer gpupca {own['version']}. Upgrade to read it"
                )
            parts = [
                read_element(file[key])
                for key in ("obs", "var", "obsm/X_pca", "varm/PCs", "uns/pca/variance")
            ]
            metrics = read_element(file["obsm"][_METRICS]) if _METRICS in file["obsm"] else None
        return *_restored(own, *parts), metrics, bool(own.get("projected", False))
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is damaged or not a gpupca result: {error}") from error


def _restored(
    own: dict[str, Any],
    obs: pd.DataFrame,
    var: pd.DataFrame,
    scores: np.ndarray,
    loadings: np.ndarray,
    variance: np.ndarray,
) -> tuple[Decomposition, Model]:
    method = _method(own["method"])
    if len(var) != method.n_input_genes:
        raise KeyError(f"it has {len(var):,} of its {method.n_input_genes:,} genes")
    used = np.flatnonzero(var[_PREFIX + "used"])

    def per_input_gene(name: str) -> np.ndarray | None:
        return var[_PREFIX + name].to_numpy() if _PREFIX + name in var else None

    def per_gene(name: str) -> np.ndarray:
        return var[_PREFIX + name].to_numpy()[used]

    if method.normalize not in choices.NORMALIZATIONS:
        raise KeyError(f"it names the unknown normalisation {method.normalize!r}")
    kind = normalization_named(method.normalize)
    parameters = {name: _plain(value) for name, value in own["normalization"].items()}
    normalization = None if kind is None else kind.restored(per_input_gene, parameters)
    clip = None if method.max_value is None else Clip.restored(per_gene, {})
    covariates = _covariates(own["covariates"]) if method.regress_out else ()
    residualize = Residualize(own["effects"]) if covariates else None
    if residualize and residualize.effects.shape != (len(used), 1 + sum(c.width for c in covariates)):
        raise KeyError("its effects do not match its genes and covariates")
    preparation = Preparation(
        normalization, used if len(used) < len(var) else None, clip, residualize=residualize
    )
    genes = with_symbols(_without_model(var))
    scales = {name: ValueSummary(**entry) for name, entry in own.get("scales", {}).items()}
    named, cells = bool(own["named_genes"]), _plain(own.get("cells"))
    model = Model(
        input_genes=genes,
        named_genes=named,
        preparation=preparation,
        scaling=Scaling(mean=per_gene("mean"), shift=per_gene("centre"), inverse_scale=per_gene("weight")),
        pseudobulk=named_columns("pseudobulk", _plain(own.get("pseudobulk"))),
        input_values=InputValues(kind=own["values"], cells=cells, scales=scales),
        covariates=covariates,
        baseline=Baseline(**own["baseline"]) if "baseline" in own else None,
        **{name: _plain(own[name]) for name in (*_REFERENCE_FIELDS, "excluded_genes") if name in own},
    )
    if (missing := own.get("missing")) is not None:
        means = var[_PREFIX + "fill"].to_numpy() if missing["rule"] == "mean" else None
        model = replace(model, missing=MissingValues(missing["rule"], bool(missing["zeros"]), means))
    if model.residuals is not None and len(model.residuals) != len(obs):  # the file's samples were cut
        model = replace(model, residuals=None, baseline=None)
    return Decomposition(
        scores, loadings[used], variance, per_gene("variance"), obs, genes.iloc[used], method
    ), model


def _method(stored: dict[str, Any]) -> Method:
    """A file holds no field that is None or empty, and an earlier release wrote fewer."""
    known = {field.name: _plain(stored[field.name]) for field in fields(Method) if field.name in stored}
    required: dict[str, Any] = {field.name: None for field in fields(Method) if field.default is MISSING}
    return Method(**required | known)


def _covariates(stored: dict[str, dict[str, Any]]) -> tuple[Covariate, ...]:
    entries = (stored[str(number)] for number in range(len(stored)))
    return tuple(Covariate(**{name: _plain(value) for name, value in entry.items()}) for entry in entries)


def _without_model(var: pd.DataFrame) -> pd.DataFrame:
    return var.loc[:, [not name.startswith(_PREFIX) for name in var.columns]]


def _without_none(values: dict[str, Any]) -> dict[str, Any]:
    """As anndata can write them: without None and empty tuples, and with other tuples as lists."""
    given = {name: value for name, value in values.items() if value is not None}
    given = {name: value for name, value in given.items() if not isinstance(value, tuple) or value}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "OUT":
        return tuple(map(str, value))
    return value.item() if isinstance(value, np.generic) else value
