"""Resolving each "auto" once, from the options and a look at the values."""

from dataclasses import dataclass, replace

import numpy as np

from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.messages import say
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.options import Options
from gpupca.pipeline.values import Inspection, genes_to_set_aside
from gpupca.preprocess.gene_selection import RANK_COUNTS
from gpupca.preprocess.normalize import Normalization, check_target_sum, normalization_named
from gpupca.preprocess.values.detect import FEW_GENES, KIND_NAMES, UNLOGGED, Kind

DEFAULT_COMPONENTS = 50
CELL_GENES = 2000
BULK_GENES = 500
LOGS_OF_COUNTS = "vst"  # what the checks compare samples on, if the fit's own values are no logarithms


@dataclass(frozen=True, eq=False)
class Recipe:
    """The options, and what was decided where they left a choice."""

    options: Options
    inspection: Inspection | None
    normalize: str
    given_genes: np.ndarray | None  # rising positions
    top_genes: int | None  # fewer than there are to choose from
    gene_selection: str
    will_solve: bool = True  # otherwise the prepared values themselves are the result

    @property
    def normalization(self) -> type[Normalization] | None:
        """The class of the chosen normalisation, or None if the values are used as they are."""
        return normalization_named(self.normalize)

    @property
    def value_kind(self) -> Kind | None:
        """The kind of values that the input holds, if they were looked at."""
        return self.inspection.values.kind if self.inspection else None

    def n_used(self, n_genes: int) -> int:
        """How many of a dataset's `n_genes` the prepared matrix will have."""
        return self.top_genes or (n_genes if self.given_genes is None else len(self.given_genes))

    def dense_fraction(self, n_genes: int) -> float:
        """The fraction of a sparse dataset's `n_genes` that some pass makes dense."""
        used = self.n_used(n_genes) / n_genes
        method = self.normalization
        if method and not method.keeps_zeros:
            return used if method.selects_first and self.gene_selection != "variance" else 1
        # The solvers remove covariates without forming the corrected values, unless those are clipped.
        forms_corrected = self.options.max_value is not None or not self.will_solve
        return used if self.options.regress_out and forms_corrected else 0

    def n_comps(self, n_samples: int, n_used: int, n_removed: int = 0) -> int:
        """The number of components to compute. Asking for more than there are is an error.

        `n_removed` dimensions of the samples have no variance left, so the default leaves them out.
        """
        asked = self.options.n_comps
        most = min(n_samples - self.options.center, n_used)
        if asked is not None and asked > most:
            raise InputError(
                f"n_comps is {asked:,}, and {n_samples:,} samples x {n_used:,} genes have at "
                f"most {most:,} components"
            )
        return asked or min(DEFAULT_COMPONENTS, most, n_samples - self.options.center - n_removed)

    def values_in_use(self, dataset: Dataset) -> Dataset:
        """The dataset without the genes that the job ignores. A normalisation looks at them all."""
        if self.given_genes is None or self.normalization is not None:
            return dataset
        return dataset.with_genes(self.given_genes)

    def without_genes(self, positions: np.ndarray, dataset: Dataset) -> "Recipe":
        """The recipe with the genes at these positions left out of the choice."""
        if not positions.size:
            return self
        given = np.arange(len(dataset.genes)) if self.given_genes is None else self.given_genes
        if not (left := np.setdiff1d(given, positions)).size:
            raise InputError(f"All the given genes of {dataset.name} were set aside")
        return replace(self, given_genes=left)

    def with_genes(self, positions: np.ndarray, dataset: Dataset) -> "Recipe":
        """The recipe for `dataset` once it is cut to the genes at these positions."""
        given = self.given_genes
        if given is not None:
            left = self.without_genes(np.setdiff1d(given, positions), dataset).given_genes
            given = np.flatnonzero(np.isin(positions, np.asarray(left)))
        inspection = self.inspection
        if inspection is not None:
            inspection = replace(inspection, sample=inspection.sample.with_genes(positions))
        return replace(self, given_genes=given, inspection=inspection)


def depends_on_values(dataset: Dataset, options: Options) -> bool:
    """Whether anything is decided by the values. Nothing is for an array without `normalize`."""
    plain = options.normalize in (None, "none") and options.gene_selection in ("auto", "variance")
    return not plain or _must_ask(dataset, options)


def resolve_defaults(
    dataset: Dataset,
    options: Options,
    inspection: Inspection | None,
    given: np.ndarray | None,
    engine: Engine,
    *,
    automatic: bool,
    will_solve: bool = True,
) -> Recipe:
    """Decide how to normalise and which genes to use. With `automatic`, variable genes are chosen unasked."""
    normalize = (
        "none" if inspection is None else _choose_normalization(dataset, options, inspection, automatic)
    )
    check_target_sum(options.target_sum, normalize)
    method = normalization_named(normalize)

    top_genes = options.top_genes
    selection = options.gene_selection
    if top_genes is None and given is None and inspection is not None and automatic:
        top_genes = CELL_GENES if inspection.cells else BULK_GENES
    if top_genes is None and options.batch_key is not None:
        raise InputError(
            "batch_key says how variable genes are ranked, so it needs top_genes. "
            "To remove a batch's effect, use regress_out"
        )
    if top_genes is None or top_genes >= (len(dataset.genes) if given is None else len(given)):
        top_genes = None
        selection = "all" if given is None else "given"
    elif selection == "auto":
        selection = method.gene_selection if method else "variance"
    recipe = Recipe(
        options=options,
        inspection=inspection,
        normalize=normalize,
        given_genes=given,
        top_genes=top_genes,
        gene_selection=selection,
        will_solve=will_solve,
    )
    if inspection is None:
        return recipe
    _check_selection(dataset.name, selection, normalize, inspection)
    if normalize != "none":
        return recipe
    odd = genes_to_set_aside(dataset, inspection, engine, as_given=options.normalize == "none")
    return recipe.without_genes(odd, dataset)


def _must_ask(dataset: Dataset, options: Options) -> bool:
    """Whether unlogged values are refused unless `normalize` says what to do with them."""
    return dataset.from_file or bool(options.pseudobulk)


def _choose_normalization(dataset: Dataset, options: Options, inspection: Inspection, automatic: bool) -> str:
    asked = options.normalize
    values = inspection.values
    if asked is None and _must_ask(dataset, options):
        _refuse_unlogged(dataset, inspection, options.scale)
    if asked == "auto" and values.in_doubt:
        raise _unclear_kind_error(dataset.name, inspection)
    if automatic and inspection.cells is None:
        raise InputError(
            f"{dataset.name} holds so few counts a sample that it could be single cells, or bulk samples "
            "of a small panel or few reads. Set cells to True (--cells) or False (--no-cells)"
        )
    if asked != "auto":
        method = normalization_named(asked or "none")
        if method and method.needs_counts and not {"counts", "abundance", "other"} & set(values.kinds):
            raise InputError(
                f"normalize '{asked}' needs counts, and {dataset.name} holds {inspection.description}"
            )
        if asked not in (None, "none") and values.kind == "logged":
            say(f"The values look like {inspection.description}. If so, {asked} logs them a second time.")
        return asked or "none"
    chosen = _suitable_normalization(values.kind, inspection)
    action = "they are used as they are" if chosen == "none" else f"normalising with {chosen}"
    say(f"The values look like {inspection.description}: {action}.")
    return chosen


def _suitable_normalization(kind: Kind, inspection: Inspection) -> str:
    if kind == "counts":
        return "lognorm" if inspection.cells else "vst"
    return "log2" if kind == "abundance" else "none"


def _refuse_unlogged(dataset: Dataset, inspection: Inspection, scale: bool) -> None:
    kind = inspection.values.kind
    # Scaling is the usual way to decompose a few measurements in different units.
    if kind not in UNLOGGED or (kind == "abundance" and scale and len(dataset.genes) < FEW_GENES):
        return
    if inspection.values.in_doubt:
        raise _unclear_kind_error(dataset.name, inspection)
    if kind == "counts":
        description = f"raw {inspection.description}"
        effect = "sequencing depth"
    else:
        description = inspection.description
        effect = "the few most abundant genes"
    raise InputError(
        f"{dataset.name} holds {description}, whose first component would mostly be {effect}. "
        "Set normalize to 'auto' (--normalize auto), or to 'none' to take the values as they are"
    )


def _unclear_kind_error(name: str, inspection: Inspection) -> InputError:
    """The error that asks which kind the values are, with the normalisation for each answer."""
    by_method: dict[str, list[str]] = {}
    for kind in inspection.values.kinds:
        by_method.setdefault(_suitable_normalization(kind, inspection), []).append(KIND_NAMES[kind])
    answers = [f"'{method}' for {' or '.join(kinds)}" for method, kinds in by_method.items()]
    return InputError(
        f"{name} holds {inspection.description}, and the components depend on which. "
        f"Set normalize (--normalize) to {'; '.join(answers[:-1])}; or {answers[-1]}"
    )


def _check_selection(name: str, selection: str, normalize: str, inspection: Inspection) -> None:
    """Raise InputError if the gene ranking needs another kind of values than it would get."""
    method = normalization_named(normalize)
    # A normalisation's own ranking takes whatever values the normalisation does.
    needs_counts = selection in RANK_COUNTS and not (method and method.gene_selection == selection)
    if needs_counts and "counts" not in inspection.values.kinds:
        raise InputError(
            f"gene_selection '{selection}' needs counts, and {name} holds {inspection.description}"
        )
    if selection == "seurat" and method and method.log_base is None:
        raise InputError(
            f"gene_selection 'seurat' needs logged values, which normalize '{normalize}' does not give"
        )
    if selection == "seurat" and normalize == "none" and inspection.values.kind != "logged":
        raise InputError(
            f"gene_selection 'seurat' needs logged values, and {name} holds {inspection.description}. "
            "Set normalize"
        )
