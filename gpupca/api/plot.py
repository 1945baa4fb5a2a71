"""`PCAResult.plot`: from its arguments to a value for each sample, and then to the drawing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gpupca.decomposition import Decomposition
from gpupca.errors import InputError
from gpupca.io.dataset import storable_title
from gpupca.messages import listing
from gpupca.report import display
from gpupca.report.figures import name_points, plain_labels, scatter, widen_for_legend
from gpupca.report.wording import axis_titles

_MOST_LABELS = 500


def plot(
    pca: Decomposition,
    metrics: pd.DataFrame | None,
    read_gene: Callable[[str], pd.Series | None],
    *,
    color: Any,
    shape: Any,
    label: Any,
    pcs: Sequence[int],
    ax: Axes | None,
) -> Axes:
    """Draw a result's samples. The keywords are those of `PCAResult.plot`.

    `metrics` is what `qc` measured. `read_gene` gives a gene's value in each sample, or None if unknown.
    """
    x, y = _component_indices(pca, pcs)
    colors = _colors(pca, metrics, read_gene, color)
    shapes = _shapes(pca, metrics, shape)
    labels = _labels(pca, metrics, label)
    points = pca.scores[:, [x, y]]
    titles = axis_titles(pca)
    is_new_figure = ax is None
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    scatter(ax, points, (titles[x], titles[y]), colors, shapes)
    name_points(ax, points, labels.index, plain_labels(labels))
    figure = ax.get_figure(root=True)
    assert figure is not None
    if is_new_figure:
        widen_for_legend(figure, ax)
    elif figure.get_layout_engine() is None and ax.get_legend() is not None:
        figure.set_layout_engine("tight")  # without a layout, saving cuts off the legend
    return ax


def _component_indices(pca: Decomposition, pcs: Sequence[int]) -> tuple[int, int]:
    n_comps = pca.scores.shape[1]
    if np.shape(pcs) != (2,) or any(pc not in range(1, n_comps + 1) for pc in pcs):
        raise InputError(f"pcs must be two numbers from 1 to {n_comps}, not {pcs!r}.")
    return int(pcs[0]) - 1, int(pcs[1]) - 1


def _columns(pca: Decomposition, metrics: pd.DataFrame | None) -> dict[Any, pd.Series]:
    """The samples' own columns, then what `qc` measured."""
    measured = {} if metrics is None else dict(metrics.items())
    if "cluster" in measured:
        measured["cluster"] = measured["cluster"].astype("category")
    own = dict(pca.samples.items())
    return own | {name: column for name, column in measured.items() if name not in own}


def _column(pca: Decomposition, metrics: pd.DataFrame | None, name: Any) -> pd.Series | None:
    return _columns(pca, metrics).get(storable_title(str(name)))


def _values(pca: Decomposition, metrics: pd.DataFrame | None, option: str, given: Any) -> pd.Series:
    """The column of that name, or the given values in the samples' order."""
    names = pca.samples.index
    if np.ndim(given) == 0:
        if (column := _column(pca, metrics, given)) is None:
            raise _unknown_column(pca, metrics, option, given)
        return column
    if isinstance(given, pd.Series) and given.index.is_unique and names.isin(given.index).all():
        return given.loc[names]
    if np.shape(given) != (len(names),):
        raise InputError(
            f"{option} needs one value for each of {len(names):,} samples, not {np.shape(given)}."
        )
    return pd.Series(given)


def _unknown_column(pca: Decomposition, metrics: pd.DataFrame | None, option: str, name: Any) -> InputError:
    genes = ", and no such gene" if option == "color" else ""
    from_qc = metrics is None and name in ("cluster", "status")
    known = listing(_columns(pca, metrics), 20) or "none"
    return InputError(
        f"{option}: no column {name!r} among the samples' ({known}){genes}."
        + (f" Only a result of `qc` has a {name}." if from_qc else "")
    )


def _colors(
    pca: Decomposition, metrics: pd.DataFrame | None, read_gene: Callable[[str], pd.Series | None], color: Any
) -> pd.Series | None:
    if color is None:
        return None
    if isinstance(color, str) and _column(pca, metrics, color) is None:
        if (values := read_gene(color)) is None:
            raise _unknown_column(pca, metrics, "color", color)
        return values
    return _values(pca, metrics, "color", color)


def _shapes(pca: Decomposition, metrics: pd.DataFrame | None, shape: Any) -> pd.Series | None:
    if shape is None:
        return None
    column = _values(pca, metrics, "shape", shape)
    if (n_levels := column.nunique()) > display.MOST_SHAPES:
        raise InputError(
            f"shape has {n_levels:,} different values, and there are {display.MOST_SHAPES} shapes. "
            "Give it as color or label instead."
        )
    return column


def _labels(pca: Decomposition, metrics: pd.DataFrame | None, label: Any) -> pd.Series:
    """The text to write beside each labelled point, indexed by row number."""
    names = pd.Series(pca.samples.index.astype(str))
    if label is None or isinstance(label, bool | np.bool_):
        labels = names if label else names[:0]
    elif (chosen := _chosen_by_name(pca, metrics, label, names)) is not None:
        labels = names[chosen]
    else:
        values = _values(pca, metrics, "label", label).reset_index(drop=True)
        labels = names[values.fillna(False)] if values.dtype.kind == "b" else values.dropna()
    if len(labels) > _MOST_LABELS:
        raise InputError(
            f"label names {len(labels):,} points. Choose at most {_MOST_LABELS}, by name or mask."
        )
    return labels


def _chosen_by_name(
    pca: Decomposition, metrics: pd.DataFrame | None, label: Any, names: pd.Series
) -> np.ndarray | None:
    """A mask of the samples that `label` lists; None if it is a column, a mask or a text for each sample."""
    if np.ndim(label) == 0:
        if _column(pca, metrics, label) is not None:
            return None
        if label == "flagged" and metrics is not None:
            return metrics["status"].isin(["fail", "warn"]).to_numpy()
        return (names == label).to_numpy() if (names == label).any() else None
    wanted = pd.Index(label)
    if len(wanted) == len(names) and not wanted.isin(names).all():
        return None
    if len(unknown := wanted.astype(str).difference(names)):
        raise InputError(f"label: there is no sample {listing(unknown)}. There are {listing(names)}.")
    return names.isin(wanted.astype(str)).to_numpy()
