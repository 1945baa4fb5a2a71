"""Static figures, for papers and for `result.plot`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from gpupca.decomposition import Decomposition
from gpupca.errors import InputError
from gpupca.messages import listing
from gpupca.quality.assessment import Assessment, Distances
from gpupca.report import display
from gpupca.report.content import Content
from gpupca.report.wording import axis_titles

_MARKERS = "osD^P"
_CROWD = 5_000  # more points than this become one image inside vector formats
_BLUE, _ORANGE = display.PALETTE[:2]


def scatter(
    pca: Decomposition, *, color: Any = None, pcs: Sequence[int] = (1, 2), ax: Axes | None = None
) -> Axes:
    """Plot two components, counted from 1. `color` names a column of the samples, or gives their values."""
    x, y = _component_indices(pca, pcs)
    column = _color_column(pca, color)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    points = pca.scores[:, [x, y]]
    size = float(np.clip(600 / np.sqrt(len(points)), 1, 60))
    style: dict[str, Any] = {"s": size, "linewidths": 0, "rasterized": len(points) > _CROWD}
    if column is None:
        ax.scatter(points[:, 0], points[:, 1], color=_BLUE, **style)
    elif display.is_continuous(column):
        _draw_gradient(ax, points, column, style)
    else:
        _draw_levels(ax, points, column, style)
    titles = axis_titles(pca)
    ax.set(xlabel=titles[x], ylabel=titles[y])
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def save_figures(content: Content, folder: Path, formats: Sequence[str]) -> None:
    pca, assessment = content.pca, content.assessment
    figures = {"pca": _scores(content), "scree": _scree(content), "loadings": _loadings(pca)}
    if assessment.associations:
        figures["associations"] = _associations(assessment)
    if assessment.distances is not None:
        figures["distances"] = _distances(assessment.distances, pca.samples.index)
    # Journals ask for TrueType fonts, and text that stays text can be edited.
    with rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}):
        for name, figure in figures.items():
            for suffix in formats:
                figure.savefig(folder / f"gpupca_{name}.{suffix}", dpi=200)


def _text(value: object, most: int = 32) -> str:
    """Short, free of control characters, and not read as mathematics."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value))
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return text.replace("$", r"\$")


def _component_indices(pca: Decomposition, pcs: Sequence[int]) -> tuple[int, int]:
    n_comps = pca.scores.shape[1]
    if np.shape(pcs) != (2,) or any(pc not in range(1, n_comps + 1) for pc in pcs):
        raise InputError(f"pcs must be two numbers from 1 to {n_comps}, not {pcs!r}.")
    return int(pcs[0]) - 1, int(pcs[1]) - 1


def _color_column(pca: Decomposition, color: Any) -> pd.Series | None:
    samples = pca.samples
    if color is None:
        return None
    if np.ndim(color) == 0:
        if color not in samples:
            raise InputError(
                f"color: no column {color!r} among the samples' ({listing(samples, 20) or 'none'})."
            )
        return samples[color]
    if isinstance(color, pd.Series) and color.index.is_unique and samples.index.isin(color.index).all():
        return color.loc[samples.index]
    if np.shape(color) != (len(samples),):
        raise InputError(
            f"color needs one value for each of {len(samples):,} samples, not {np.shape(color)}."
        )
    return pd.Series(color)


def _column_title(column: pd.Series) -> str:
    return "" if column.name is None else _text(column.name)


def _draw_gradient(ax: Axes, points: np.ndarray, column: pd.Series, style: dict[str, Any]) -> None:
    values = column.to_numpy(dtype=float, na_value=np.nan)
    colors = colormaps["viridis"].with_extremes(bad=display.GREY)
    drawn = ax.scatter(points[:, 0], points[:, 1], c=values, cmap=colors, plotnonfinite=True, **style)
    ax.figure.colorbar(drawn, ax=ax, label=_column_title(column), shrink=0.7)


def _draw_levels(ax: Axes, points: np.ndarray, column: pd.Series, style: dict[str, Any]) -> None:
    codes, levels = display.color_levels(column)
    looks = [(color, _MARKERS[code % len(_MARKERS)]) for code, (_, color) in enumerate(levels)]
    # In a crowd the level drawn last would hide the others, so levels take turns in layers.
    layers = 10 if len(points) > _CROWD else 1
    for layer in range(layers):
        for code, (color, marker) in enumerate(looks):
            members = points[layer::layers][codes[layer::layers] == code]
            ax.scatter(members[:, 0], members[:, 1], color=color, marker=marker, **style)
    ax.legend(
        [Line2D([], [], linestyle="", color=color, marker=marker) for color, marker in looks],
        [_text(label) for label, _ in levels],
        title=_column_title(column),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        ncols=1 + len(levels) // 21,
    )


def _figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def _scores(content: Content) -> Figure:
    pca, figure = content.pca, _figure(8, 5)
    pcs = (1, min(2, pca.scores.shape[1]))
    label = display.main_label(content.assessment).set_axis(pca.samples.index)
    ax = scatter(pca, color=label, pcs=pcs, ax=figure.add_subplot())
    rows = display.flagged_rows(content.assessment)[: display.MOST_LABELS]
    points = pca.scores[rows][:, [0, pcs[1] - 1]]
    codes, levels = display.color_levels(label)
    for point, code in zip(points, codes[rows], strict=True):  # on top: a mislabel lies in another group
        ax.plot(*point, color=levels[code][1], marker=_MARKERS[code % len(_MARKERS)], mec="white", ms=8)
    _name_points(ax, points, pca.samples.index[rows])
    return figure


def _name_points(ax: Axes, points: np.ndarray, names: pd.Index) -> None:
    """Ring the points and name them, lifting each name clear of those already written."""
    ax.plot(*points.T, "o", markersize=13, markerfacecolor="none", markeredgecolor="#a8321a")
    width, line = np.ptp(ax.get_xlim()) / 5, np.ptp(ax.get_ylim()) / 32
    written: list[tuple[float, float]] = []
    for index in np.argsort(points[:, 1]):
        x, y = points[index]
        across = x - np.copysign(width / 4, x)
        up = max([y, *(other_y + line for other_x, other_y in written if abs(other_x - across) < width)])
        written.append((across, up))
        leader = {"arrowstyle": "-", "color": display.GREY, "linewidth": 0.5, "shrinkB": 7}
        side = "right" if x > 0 else "left"
        ax.annotate(_text(names[index]), (x, y), (across, up), ha=side, size=7, arrowprops=leader)


def _scree(content: Content) -> Figure:
    figure, percent = _figure(6, 4), 100 * content.pca.variance_ratio
    ax, numbers = figure.add_subplot(), np.arange(1, len(percent) + 1)
    ax.bar(numbers, percent, color=np.where(numbers <= content.assessment.n_informative, _BLUE, display.GREY))
    ax.set(xlabel="Component (blue: above the noise)", ylabel="Variance explained (%)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5]))
    ax.spines[["top", "right"]].set_visible(False)
    return figure


def _loadings(pca: Decomposition, most: int = 20) -> Figure:
    figure, names, shown = _figure(9, 5), pca.gene_labels, pca.loadings.T[:2]
    for pc, loadings in enumerate(shown, start=1):
        genes = np.argsort(np.abs(loadings))[-most:]
        genes = genes[np.argsort(loadings[genes])]
        ax = figure.add_subplot(1, len(shown), pc, xlabel=f"Loading on PC{pc}")
        colors = np.where(loadings[genes] < 0, _ORANGE, _BLUE)
        ax.barh(range(len(genes)), loadings[genes], color=colors, tick_label=[*map(_text, names[genes])])
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def _associations(assessment: Assessment) -> Figure:
    r2, q = display.association_grid(assessment)
    figure = _figure(4 + 0.5 * r2.shape[1], 1.6 + 0.3 * len(r2))
    ax = figure.add_subplot(xlabel="Numbers: q < 0.05")
    figure.colorbar(ax.imshow(r2, cmap="Blues", vmin=0, vmax=1, aspect="auto"), label="Adjusted R²")
    ax.set_xticks(range(r2.shape[1]), [f"PC{pc}" for pc in r2.columns])
    ax.set_yticks(range(len(r2)), [*map(_text, r2.index)])
    for row, column in np.argwhere(q.to_numpy() < 0.05):
        value = r2.iat[row, column]
        ax.text(
            column, row, f"{value:.2f}", ha="center", va="center", color="white" if value > 0.6 else "black"
        )
    return figure


def _distances(distances: Distances, names: pd.Index) -> Figure:
    leaves, positions, heights = display.dendrogram(distances)
    figure = _figure(8, 8.5)
    tree, ax = figure.subplots(2, height_ratios=(1, 6), sharex=True)
    tree.plot(positions.T, heights.T, color="black", linewidth=0.7)
    tree.set_axis_off()
    image = ax.imshow(distances.matrix[np.ix_(leaves, leaves)], cmap="Blues_r", aspect="auto")
    figure.colorbar(image, ax=ax, label="Distance", shrink=0.5)
    labels = [*map(_text, names[distances.rows[leaves]])] if len(leaves) <= 60 else []
    ax.set_xticks(range(len(labels)), labels, rotation=90, size=7)
    ax.set_yticks(range(len(labels)), labels, size=7)
    return figure
