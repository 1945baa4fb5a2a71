"""`PCAResult.plot`: from its arguments to a value for each sample, and then to the drawing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gpupca.errors import InputError
from gpupca.io.dataset import storable_title
from gpupca.io.genes.names import gene_names
from gpupca.messages import listing, quietly
from gpupca.pipeline.project import gene_values, project
from gpupca.report import display
from gpupca.report.figures import name_points, plain_labels, scatter, widen_for_legend
from gpupca.report.wording import axis_titles

if TYPE_CHECKING:
    from gpupca.api.result import PCAResult

_MOST_LABELS = 500


def plot(result: PCAResult, color: Any, shape: Any, label: Any, pcs: Sequence[int], ax: Axes | None) -> Axes:
    x, y = _component_indices(result, pcs)
    colors, shapes, labels = _colors(result, color), _shapes(result, shape), _labels(result, label)
    points, titles, new = result.scores[:, [x, y]], axis_titles(result), ax is None
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    scatter(ax, points, (titles[x], titles[y]), colors, shapes)
    name_points(ax, points, labels.index, plain_labels(labels))
    figure = ax.get_figure(root=True)
    assert figure is not None
    if new:
        widen_for_legend(figure, ax)
    elif figure.get_layout_engine() is None and ax.get_legend() is not None:
        figure.set_layout_engine("tight")  # without a layout, saving cuts off the legend
    return ax


def _component_indices(result: PCAResult, pcs: Sequence[int]) -> tuple[int, int]:
    n_comps = result.scores.shape[1]
    if np.shape(pcs) != (2,) or any(pc not in range(1, n_comps + 1) for pc in pcs):
        raise InputError(f"pcs must be two numbers from 1 to {n_comps}, not {pcs!r}.")
    return int(pcs[0]) - 1, int(pcs[1]) - 1


def _columns(result: PCAResult) -> dict[Any, pd.Series]:
    """The samples' own columns, then what `qc` measured."""
    metrics = {} if result.metrics is None else dict(result.metrics.items())
    if "cluster" in metrics:
        metrics["cluster"] = metrics["cluster"].astype("category")
    own = dict(result.samples.items())
    return own | {name: column for name, column in metrics.items() if name not in own}


def _column(result: PCAResult, name: Any) -> pd.Series | None:
    return _columns(result).get(storable_title(str(name)))


def _values(result: PCAResult, option: str, given: Any) -> pd.Series:
    """The column of that name, or the given values in the samples' order."""
    names = result.samples.index
    if np.ndim(given) == 0:
        if (column := _column(result, given)) is None:
            raise _unknown(result, option, given)
        return column
    if isinstance(given, pd.Series) and given.index.is_unique and names.isin(given.index).all():
        return given.loc[names]
    if np.shape(given) != (len(names),):
        raise InputError(
            f"{option} needs one value for each of {len(names):,} samples, not {np.shape(given)}."
        )
    return pd.Series(given)


def _unknown(result: PCAResult, option: str, name: Any) -> InputError:
    genes = ", and no such gene" if option == "color" else ""
    from_qc = result.metrics is None and name in ("cluster", "status")
    return InputError(
        f"{option}: no column {name!r} among the samples' ({listing(_columns(result), 20) or 'none'}){genes}."
        + (f" Only a result of `qc` has a {name}." if from_qc else "")
    )


def _colors(result: PCAResult, color: Any) -> pd.Series | None:
    if color is None:
        return None
    if isinstance(color, str) and _column(result, color) is None:
        return _expression(result, color)
    return _values(result, "color", color)


def _shapes(result: PCAResult, shape: Any) -> pd.Series | None:
    if shape is None:
        return None
    column = _values(result, "shape", shape)
    if (n_levels := column.nunique()) > display.MOST_SHAPES:
        raise InputError(
            f"shape has {n_levels:,} different values, and there are {display.MOST_SHAPES} shapes. "
            "Give it as color or label instead."
        )
    return column


def _labels(result: PCAResult, label: Any) -> pd.Series:
    """The text to write, by row number."""
    names = pd.Series(result.samples.index.astype(str))
    if label is None or isinstance(label, bool | np.bool_):
        labels = names if label else names[:0]
    elif (chosen := _chosen_by_name(result, label, names)) is not None:
        labels = names[chosen]
    else:
        values = _values(result, "label", label).reset_index(drop=True)
        labels = names[values.fillna(False)] if values.dtype.kind == "b" else values.dropna()
    if len(labels) > _MOST_LABELS:
        raise InputError(
            f"label names {len(labels):,} points. Choose at most {_MOST_LABELS}, by name or mask."
        )
    return labels


def _chosen_by_name(result: PCAResult, label: Any, names: pd.Series) -> np.ndarray | None:
    """A mask of the samples that `label` lists; None if it is a column, a mask or a text for each sample."""
    if np.ndim(label) == 0:
        if _column(result, label) is not None:
            return None
        if label == "flagged" and result.metrics is not None:
            return result.metrics["status"].isin(["fail", "warn"]).to_numpy()
        return (names == label).to_numpy() if (names == label).any() else None
    wanted = pd.Index(label)
    if len(wanted) == len(names) and not wanted.isin(names).all():
        return None
    if len(unknown := wanted.astype(str).difference(names)):
        raise InputError(f"label: there is no sample {listing(unknown)}. There are {listing(names)}.")
    return names.isin(wanted.astype(str)).to_numpy()


def _expression(result: PCAResult, gene: str) -> pd.Series:
    """Read the gene again from the input, normalised as it was for the components."""
    genes = result.model.input_genes
    matches = np.flatnonzero(np.any([names == gene for names in gene_names(genes)], axis=0))
    if not len(matches):
        raise _unknown(result, "color", gene)
    if len(ids := genes.index[matches]) > 1:
        raise InputError(f"color: {len(ids)} genes are called {gene!r}. Give one's id: {listing(ids)}.")
    advice = f"Use result.project(data).plot(color={gene!r})"
    if result.origin is None or (data := result.origin.get_data()) is None:
        raise InputError(f"color: this result no longer has the expression values. {advice}")
    with quietly():  # what there is to say about the input was said when it was first read
        scores, _ = project(result.model, result.loadings, data, result.origin.options)
        if not _agree(scores, result.scores):
            raise InputError(f"color: the input has changed since this result was made. {advice}")
        values, _ = gene_values(result.model, matches, data, result.origin.options)
    return pd.Series(values[:, 0], name=gene)


def _agree(scores: np.ndarray, others: np.ndarray) -> bool:
    return scores.shape == others.shape and np.linalg.norm(scores - others) <= 0.01 * np.linalg.norm(others)
