"""Whether new data has the genes and the kind of values that a model was fitted on."""

from dataclasses import replace
from typing import cast

import numpy as np

from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.messages import listing, say
from gpupca.pipeline.model import Model
from gpupca.pipeline.values import titles_of
from gpupca.preprocess.values.detect import COUNTS, EQUAL_TOTALS, KIND_NAMES, UNLOGGED, Kind, Values, detect
from gpupca.preprocess.values.row_sample import RowSample
from gpupca.preprocess.values.scale import Scale, contradiction

_MOST_MISSING = 0.1  # of a component's squared loadings


def check_coverage(model: Model, loadings: np.ndarray, present: np.ndarray, name: str) -> None:
    if present.all():
        return
    lost = (loadings[~present] ** 2).sum(axis=0)
    missing = model.input_genes.index[model.used[~present]]
    fact = f"{name} lacks {len(missing):,} of the {len(present):,} genes in use ({listing(missing, 3)})"
    refused = lost[:2].max() > _MOST_MISSING
    harmed = np.flatnonzero(lost[: 2 if refused else None] > _MOST_MISSING)
    fractions = ", ".join(
        f"{lost[pc]:.1%} of PC{pc + 1}" for pc in (harmed if harmed.size else [lost.argmax()])
    )
    if refused:
        raise InputError(
            f"{fact}, which carry {fractions}; at most {_MOST_MISSING:.0%} of PC1 or PC2 may be missing. "
            "Are its genes named the same way?"
        )
    doubt = " Do not rely on the scores of these components." if harmed.size else ""
    say(f"{fact}, which carry {fractions}. They take their training means.{doubt}")


def check_values(model: Model, dataset: Dataset, positions: np.ndarray) -> None:
    if not model.input_values.kind:
        return
    sample, normalization = RowSample.of(dataset.matrix), model.preparation.normalization
    if model.input_values.kind == "counts" and _is_failed_library(sample):
        return
    values = detect(sample, titles_of(dataset))
    # lognorm divides by the totals, whatever they are.
    takes_any_total = normalization is not None and normalization.name == "lognorm"
    if not (takes_any_total and values.kind in UNLOGGED):
        compared = (
            "all" if np.mean(positions >= 0) > 0.9 or "used" not in model.input_values.scales else "used"
        )
        genes = positions if compared == "all" else positions[model.used]
        scale = Scale.of(sample.with_genes(genes[genes >= 0]))
        trained = _trained_on(model, values)
        if (
            remark := contradiction(trained, model.input_values.scales.get(compared), values, scale)
        ) is not None:
            raise InputError(
                f"{dataset.name} holds {values.describe()}, and the components were fitted on "
                f"{trained.describe()}.{remark} Give values of the kind that was fitted"
            )
    if normalization is not None and (sample.values < 0).any():
        say(f"Set the negative values of {dataset.name} to 0 before normalising.")


def _is_failed_library(sample: RowSample) -> bool:
    """Whole numbers that average under one a gene are too few to show what kind of values they are."""
    values = sample.values
    return bool(
        ((values > 0) & (values % 1 == 0)).all() and values.sum() <= sample.n_samples * sample.n_genes
    )


def _trained_on(model: Model, new: Values) -> Values:
    trained = Values(cast(Kind, model.input_values.kind), KIND_NAMES[model.input_values.kind])
    if model.input_values.scales:
        return trained
    # Version 0.1.0 saved no scales. It mixed up fractional counts and FPKM, and called odd tables scaled.
    if trained.kind in UNLOGGED:
        return (
            trained
            if new in (COUNTS, EQUAL_TOTALS)
            else replace(trained, alternatives=("counts", "abundance"))
        )
    return replace(trained, alternatives=("scaled",) if trained.kind == "logged" else ("logged", "abundance"))
