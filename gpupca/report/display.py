"""What to draw and in which colours, for every kind of plot."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpupca.quality.results import Assessment, Distances, Evaluation

# Okabe and Ito's colours without yellow, then some of Paul Tol's. Marker shapes differ too.
PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#222222"),
    *("#882255", "#999933", "#332288", "#44AA99", "#DDCC77", "#AA4499", "#117733"),
    *("#EE8866", "#99DDFF", "#BBCC33", "#FFAABB", "#661100", "#77AADD", "#555555"),
)
GREY = "#A0A6AD"
# For bars, where a colour of the palette would suggest a group.
SLATE = "#5B6672"
PALE = "#C6CCD3"
STATUS_COLORS = {"fail": "#A8321A", "warn": "#E69F00", "pass": GREY}
MOST_LEVELS = 40
MOST_SHAPES = 12
MOST_LABELS = 20  # flagged samples named in a plot
OTHER = "(other)"
MISSING = "(missing)"


def is_continuous(column: pd.Series) -> bool:
    """Whether a column holds numbers, which get a gradient and not a legend."""
    return column.dtype.kind in "iuf"


def sorted_levels(column: pd.Series, most: int = MOST_LEVELS) -> tuple[np.ndarray, list[str]]:
    """Each row's level, and the labels in a legend's order. Rare and missing values share the last."""
    values = pd.Categorical(column).remove_unused_categories()
    values = values.remove_categories(values.categories[values.categories.isin([""])])
    sizes = np.bincount(values.codes + 1, minlength=1)[1:]
    kept = np.sort(np.argsort(-sizes, kind="stable")[:most]).tolist()
    if not values.ordered:
        kept.sort(key=lambda code: _natural_order(str(values.categories[code])))
    labels = [str(values.categories[code]) for code in kept]
    recode = np.full(len(sizes) + 1, len(kept))
    recode[kept] = np.arange(len(kept))
    codes = recode[values.codes]
    if (codes == len(kept)).any():
        labels.append(OTHER if len(sizes) > len(kept) else MISSING)
    return codes, labels


def color_levels(column: pd.Series) -> tuple[np.ndarray, list[tuple[str, str]]]:
    """Each row's level, and each level's label and colour."""
    codes, labels = sorted_levels(column)
    fixed = {OTHER: GREY, MISSING: GREY} | (STATUS_COLORS if column.name == "status" else {})
    return codes, [(label, fixed.get(label, PALETTE[i % len(PALETTE)])) for i, label in enumerate(labels)]


def _natural_order(label: str) -> list[str | float]:
    """A key that puts "day 2" before "day 10", and ignores case."""
    parts = re.split(r"((?:^-)?\d+(?:\.\d+)?)", label.casefold())
    return [float(part) if position % 2 else part for position, part in enumerate(parts)]


def clusters(assessment: Assessment) -> pd.Series:
    """Each sample's cluster, counted from 1, as a categorical column."""
    return assessment.metrics["cluster"].astype("category")


def main_label(assessment: Assessment) -> pd.Series:
    """What a plot is coloured by unless the reader chooses."""
    if assessment.group:
        return assessment.covariates[assessment.group]
    return assessment.metrics.get("nearest_group", clusters(assessment))


def second_label(assessment: Assessment) -> pd.Series | None:
    """What gives the points their shapes unless the reader chooses: a second group that was given."""
    given = () if assessment.group_guessed else assessment.groups
    others = [name for name in given if name != assessment.group and name in assessment.covariates]
    columns = (assessment.covariates[name] for name in others)
    return next((column for column in columns if column.nunique() <= MOST_SHAPES), None)


def reference_labels(evaluation: Evaluation, column: pd.Series) -> list[pd.Series]:
    """The reference's labels in a list, if `column` holds labels of that kind; else an empty list."""
    labels = None if evaluation.reference is None else evaluation.reference.labels
    if labels is None or column.name not in (labels.name, "nearest_group"):
        return []
    # With several group columns, the nearest group is a combination of labels.
    return [labels] if column.name == labels.name or column.isin(labels).all() else []


def joined(columns: Sequence[pd.Series]) -> pd.Series:
    """Join columns of labels end to end, so that a label gets the same colour in all of them."""
    if len(columns) == 1:
        return columns[0]
    labels = pd.concat([column.astype("string") for column in columns], ignore_index=True)
    return labels.rename(columns[0].name)


def pair_of_pcs(pcs: Sequence[int], n_pcs: int) -> tuple[int, int]:
    """The first two of `pcs` as axes, counted from 0. The leading components fill in for any that lack."""
    pair = list(dict.fromkeys([*(pc - 1 for pc in pcs if pc <= n_pcs), *range(n_pcs)]))[:2]
    return min(pair), max(pair)


def opening_pcs(assessment: Assessment, n_pcs: int) -> tuple[int, int]:
    """The main plot's axes: the component that the verdict cites for each group, then the leading ones."""
    n_cited = 1 if assessment.group_guessed else max(len(assessment.groups), 1)
    return pair_of_pcs(assessment.pcs[:n_cited], n_pcs)


def informative(evaluation: Evaluation) -> np.ndarray:
    """For each component, whether it is more than noise: (n_comps,)."""
    flags = np.arange(len(evaluation.pca.variance)) < evaluation.assessment.n_informative
    for component in evaluation.assessment.components:
        flags[component.pc - 1] &= component.informative
    return flags


def flagged_rows(assessment: Assessment) -> np.ndarray:
    """The rows of the failed samples, then of the warned ones. Poor cells are too many to point at."""
    if assessment.cells:
        return np.array([], dtype=np.intp)
    status = assessment.metrics["status"]
    return np.concatenate([np.flatnonzero(status == severity) for severity in ("fail", "warn")])


def shown_rows(assessment: Assessment, most: int) -> np.ndarray:
    """The rows to draw: all, or `most` made up of the flagged ones and a seeded sample of the rest."""
    priority = np.random.default_rng(0).random(len(assessment.metrics))
    priority[flagged_rows(assessment)[: most // 2]] = -1
    return np.sort(np.argpartition(priority, min(most, len(priority)) - 1)[:most])


def association_grid(assessment: Assessment, most: int = 25) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Tables of R² and q, each (n_covariates, n_pcs), for the most strongly associated covariates."""
    pairs = pd.DataFrame(map(vars, assessment.associations), columns=["covariate", "pc", "r2", "q"])
    r2, q = (pairs.pivot(index="covariate", columns="pc", values=name).astype(float) for name in ("r2", "q"))
    # Dividing by the PC's number puts what drives PC1 above what drives PC5.
    order = (r2 / r2.columns).max(axis=1).sort_values(ascending=False, kind="stable").index[:most]
    return r2.loc[order], q.loc[order]


def dendrogram(distances: Distances) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order of the leaves, which stand at 0, 1, 2..., and each link's four positions and heights.

    The order is (n_leaves,). The positions and the heights are each (n_leaves - 1, 4).
    """
    from scipy.cluster import hierarchy

    tree = hierarchy.dendrogram(distances.linkage, no_plot=True)
    # SciPy stands the leaves at 5, 15, 25...
    return np.array(tree["leaves"]), (np.array(tree["icoord"]) - 5) / 10, np.array(tree["dcoord"])
