"""The one look that a job takes at its values, and the values that do not fit: odd ones, or another scale."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import cast

import numpy as np

from gpupca.backend.arrays import Array, Block
from gpupca.backend.base import Backend
from gpupca.blocks.passes import Sums
from gpupca.errors import InputError
from gpupca.io.dataset import INPUT_NAME, Dataset
from gpupca.io.inputs import shared_genes
from gpupca.io.orientation import are_barcodes, are_taxa
from gpupca.messages import count, listing, say
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.model import InputValues, Model
from gpupca.pipeline.options import Options
from gpupca.preprocess.normalize import normalization_named
from gpupca.preprocess.preparation import Preparation
from gpupca.preprocess.values.detect import (
    COUNTS,
    EQUAL_TOTALS,
    INTENSITY_GAP,
    KIND_NAMES,
    UNLOGGED,
    Kind,
    ValueKind,
    are_cells,
    detect,
)
from gpupca.preprocess.values.row_sample import RowSample
from gpupca.preprocess.values.summary import ValueSummary, contradiction
from gpupca.preprocess.values.traits import jumps_from_zero

_QUICK_PASS = 2**25  # values; a larger matrix is searched only if its row sample shows any
_MOST_MISSING = 0.1  # of a component's squared loadings


@dataclass(frozen=True, eq=False)
class Inspection:
    """A few rows of a dataset, and what they show."""

    sample: RowSample
    values: ValueKind
    cells: bool | None  # whether the rows are single cells; None if neither the values nor the caller tell
    are_intensities: bool  # they will be logged, and lie far above 0 wherever they were detected at all

    @property
    def description(self) -> str:
        """The values in a few words, such as "bulk counts"."""
        return self.values.describe(self.cells)

    def input_values(self, preparation: Preparation) -> InputValues:
        """What a model with this preparation remembers of the values, to compare new samples with."""
        if preparation.normalization is None and "other" in self.values.kinds:
            return InputValues()
        scales = {"all": ValueSummary.from_sample(self.sample)}
        if preparation.columns is not None:
            scales["used"] = ValueSummary.from_sample(self.sample.with_genes(preparation.columns))
        known = {genes: scale for genes, scale in scales.items() if scale}
        return InputValues(kind=self.values.kind, cells=self.cells, scales=known)


def inspect_values(dataset: Dataset, options: Options, *, quick: bool = False) -> Inspection:
    """Read a few rows, and judge them in the light of the options. With `quick`, fewer are read."""
    sample = RowSample.from_source(dataset.matrix, quick=quick)
    if options.pseudobulk:  # sums of few cells still look like cells
        values = replace(COUNTS, phrase="pseudobulk counts")
        return Inspection(sample, values, cells=False, are_intensities=False)
    values = detect(sample, _input_names(dataset))
    if options.normalize in (None, "auto"):
        meant_for = None
    else:
        method = normalization_named(str(options.normalize))
        meant_for = method.meant_for if method else "logged"
    # By choosing a normalisation, the caller says which of the possible kinds it is.
    if values.in_doubt and meant_for in values.alternatives:
        values = replace(values, kind=meant_for, alternatives=(), in_doubt=False)
    will_be_logged = values.kind == "abundance" and (options.normalize == "auto" or meant_for == "abundance")
    return Inspection(
        sample=sample,
        values=values,
        cells=_are_cells(dataset, sample, values) if options.cells is None else bool(options.cells),
        are_intensities=will_be_logged and jumps_from_zero(sample, INTENSITY_GAP, or_missing=True),
    )


def _are_cells(dataset: Dataset, sample: RowSample, values: ValueKind) -> bool | None:
    if are_taxa(dataset.genes.index):  # a microbiome's samples are as sparse as cells
        return False
    is_table = dataset.matrix.nnz is None and dataset.named_genes
    may_be_shallow = is_table and not are_barcodes(dataset.samples.index)
    return are_cells(sample, values.kind, len(dataset.samples), may_be_shallow=may_be_shallow)


def _input_names(dataset: Dataset) -> list[str]:
    """What the input called its first samples, such as `liver_FPKM`."""
    first = dataset.samples.head(100)
    return list(map(str, first.get(INPUT_NAME, first.index)))


def check_same_scale(parts: list[Dataset], *, as_given: bool) -> None:
    """Raise InputError if the inputs to be joined are on different scales. `as_given` only says so.

    They would differ by that alone, along the first component.
    """
    found = []
    for number, (part, genes) in enumerate(zip(parts, shared_genes(parts), strict=True), 1):
        sample = RowSample.from_source(part.matrix)
        if scale := ValueSummary.from_sample(sample.with_genes(genes)):
            name = part.name if part.from_file else f"input {number}"
            found.append((name, detect(sample, _input_names(part)), scale))
    # In order of level, inputs of one scale lie together, so only neighbours need comparing.
    found.sort(key=lambda entry: entry[2].level[1])
    for (name, values, scale), (other_name, other_values, other_scale) in pairwise(found):
        remark = contradiction(values, scale, other_values, other_scale, joining=True)
        if remark is None:
            continue
        fact = (
            f"The inputs are on different scales: {name} holds {values.describe()}, "
            f"and {other_name} holds {other_values.describe()}.{remark}"
        )
        if not as_given:
            raise InputError(
                f"{fact} Give the same kind of values for all. If they are the same, set normalize to 'none'"
            )
        say(f"{fact} They are joined as they are.")
        return


def genes_to_set_aside(
    dataset: Dataset, inspection: Inspection, engine: Engine, *, as_given: bool
) -> np.ndarray:
    """Find the positions of the genes with values too far from the others to be logs.

    With `as_given` they are only named, and none is set aside.
    """
    limit = inspection.values.limit
    no_genes = np.empty(0, np.intp)
    if limit is None:
        return no_genes
    sampled_odd = inspection.sample.values[np.abs(inspection.sample.values) > limit]
    saw_all = inspection.sample.n_samples == len(dataset.samples)
    if not sampled_odd.size and (saw_all or dataset.matrix.n_stored > _QUICK_PASS):
        return no_genes
    raw = engine.open(dataset.matrix)
    outcome = raw.run("Finding odd values", _add_odd, limit=limit)
    genes = np.flatnonzero(raw.backend.to_host(outcome.sums["odd"]))
    if not genes.size:
        return no_genes
    example = f", such as {sampled_odd[np.abs(sampled_odd).argmax()]:g}" if sampled_odd.size else ""
    fact = f"values too far from the others to be logs{example}"
    names = f"{count(len(genes), 'gene')} with {fact}: {listing(dataset.genes.index[genes])}"
    # A sample on another scale is a fault of that sample, which the checks should see.
    samples = dataset.samples.index[outcome.rows > len(dataset.genes) / 10]
    if len(samples) and (sampled_odd > 0).all():
        say(f"These samples hold many {fact}: {listing(samples)}. Were they left unlogged?")
    elif as_given:
        say(f"Kept {names}.")
    elif len(genes) > 0.9 * len(dataset.genes):
        raise InputError(
            f"{dataset.name} has {names}. Replace those values, or set normalize to 'none' to keep them"
        )
    else:
        say(f"Set aside {names}.")
        return genes
    return no_genes


def _add_odd(backend: Backend, block: Block, sums: Sums, limit: float) -> Array:
    """Mark the genes with finite values beyond `limit` in `sums["odd"]`, and count each row's, (n_rows,)."""
    xp = backend.xp
    odd = backend.map_values(block, lambda x: backend.cast((xp.abs(x) > limit) & xp.isfinite(x), np.float32))
    sums.add("odd", backend.column_moments(odd)[0])
    return backend.row_sums(odd)


def check_coverage(model: Model, loadings: np.ndarray, present: np.ndarray, name: str) -> None:
    """Say which genes in use the new data lacks, or raise InputError if they carry too much of PC1 or PC2.

    `loadings` is (n_used, n_comps), and `present` is a mask (n_used,).
    """
    if present.all():
        return
    lost = (loadings[~present] ** 2).sum(axis=0)
    missing = model.input_genes.index[model.used[~present]]
    fact = f"{name} lacks {len(missing):,} of the {len(present):,} genes in use ({listing(missing, 3)})"
    refused = lost[:2].max() > _MOST_MISSING
    harmed = np.flatnonzero(lost[: 2 if refused else None] > _MOST_MISSING)
    shown = harmed if harmed.size else [lost.argmax()]
    fractions = ", ".join(f"{lost[pc]:.1%} of PC{pc + 1}" for pc in shown)
    if refused:
        raise InputError(
            f"{fact}, which carry {fractions}; at most {_MOST_MISSING:.0%} of PC1 or PC2 may be missing. "
            "Are its genes named the same way?"
        )
    doubt = " Do not rely on the scores of these components." if harmed.size else ""
    say(f"{fact}, which carry {fractions}. They take their training means.{doubt}")


def check_values(model: Model, dataset: Dataset, positions: np.ndarray) -> None:
    """Raise InputError if new data holds another kind or scale of values than the model was fitted on.

    `positions` (n_input_genes,) says where each of the model's genes is in the dataset; -1 if nowhere.
    """
    if not model.input_values.kind:
        return
    sample = RowSample.from_source(dataset.matrix)
    normalization = model.preparation.normalization
    if model.input_values.kind == "counts" and _is_failed_library(sample):
        return
    values = detect(sample, _input_names(dataset))
    # A method that divides by the totals takes them as they are.
    takes_any_total = normalization is not None and normalization.scales_to_target
    if not (takes_any_total and values.kind in UNLOGGED):
        scales = model.input_values.scales
        compared = "all" if np.mean(positions >= 0) > 0.9 or "used" not in scales else "used"
        genes = positions if compared == "all" else positions[model.used]
        scale = ValueSummary.from_sample(sample.with_genes(genes[genes >= 0]))
        trained = _trained_on(model, values)
        remark = contradiction(trained, scales.get(compared), values, scale)
        if remark is not None:
            raise InputError(
                f"{dataset.name} holds {values.describe()}, and the components were fitted on "
                f"{trained.describe()}.{remark} Give values of the kind that was fitted"
            )
    if normalization is not None and (sample.values < 0).any():
        say(f"Set the negative values of {dataset.name} to 0 before normalising.")


def _is_failed_library(sample: RowSample) -> bool:
    """Whether the values are whole numbers that average at most one a gene, too few to show their kind."""
    values = sample.values
    return bool(
        ((values > 0) & (values % 1 == 0)).all() and values.sum() <= sample.n_samples * sample.n_genes
    )


def _trained_on(model: Model, new: ValueKind) -> ValueKind:
    """The kind of values that the model was fitted on, with the doubts that an old file leaves."""
    trained = ValueKind(cast(Kind, model.input_values.kind), KIND_NAMES[model.input_values.kind])
    if model.input_values.scales:
        return trained
    # Version 0.1.0 saved no scales. It mixed up fractional counts and FPKM, and called odd tables scaled.
    if trained.kind in UNLOGGED:
        if new in (COUNTS, EQUAL_TOTALS):
            return trained
        return replace(trained, alternatives=("counts", "abundance"))
    return replace(trained, alternatives=("scaled",) if trained.kind == "logged" else ("logged", "abundance"))
