"""Figures drawn with Matplotlib: scatter plots, their labels, and the files of a report."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from gpupca.decomposition import Decomposition
from gpupca.quality.results import Assessment, Distances, Evaluation
from gpupca.report import display
from gpupca.report.display import GREY
from gpupca.report.wording import LABEL_LENGTH, LEGEND_LENGTH, axis_titles, short_names

# The names beside points. Sizes are in typographic points.
# The layout settles only when the figure is drawn, so these are estimates.
_FONT_SIZE = 7
_CHARACTER_WIDTH = 4.4
_LINE_HEIGHT = 9
_DOT_SIZE = 6
_MOST_POINTS_AVOIDED = 500
_LINES_AWAY = np.array([0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5])
_NAMES_COMPARED = 1_000  # to learn which words of a long name are shared

# Scatter plots and their legends.
_MARKERS = "osD^PvX*<>phd"  # one more than MOST_SHAPES, for missing values
_CROWD = 5_000  # more points than this become one image inside vector formats
_LAYERS = 10  # in which the levels of a crowd take turns
_BEHIND = -1  # the layer of faint points
_LEGEND_ROWS = 21
_LegendKey = tuple[str, str, str]  # a line of the legend: label, colour and marker


def name_points(ax: Axes, points: np.ndarray, rows: Sequence[int] | np.ndarray, names: Sequence[str]) -> None:
    """Write each row's name at the nearest place inside the plot that is clear of names and points.

    `points` is (n_points, 2), and `names` has one name for each of `rows`.
    """
    size = np.array(ax.get_window_extent().size) * 72 / ax.figure.dpi
    low, high = np.transpose([ax.get_xlim(), ax.get_ylim()])
    positions = (points - low) / (high - low) * size
    dots = positions[:: math.ceil(len(positions) / _MOST_POINTS_AVOIDED)]
    taken = np.column_stack(
        [dots, np.tile([_DOT_SIZE, 1], (len(dots), 1))]
    )  # x, y, width, and cost of covering
    for row, name in zip(rows, names, strict=True):
        width = _CHARACTER_WIDTH * len(name)
        across = (width / 2 + 2 * _DOT_SIZE) * np.array([1, -1])
        offsets = np.array([(dx, dy) for dy in _LINE_HEIGHT * _LINES_AWAY for dx in across])
        places = positions[row] + offsets
        apart = np.abs(places[:, None] - taken[:, :2])
        covers = (2 * apart[..., 0] < width + taken[:, 2]) & (apart[..., 1] < _LINE_HEIGHT - 1)
        outside = (np.abs(places - size / 2) > (size - [width, 0]) / 2).any(axis=1)
        best = np.argmin(covers @ taken[:, 3] + 200 * outside + np.abs(offsets[:, 1]) / (2 * _LINE_HEIGHT))
        taken = np.vstack([taken, [*places[best], width, 100]])
        leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0, "shrinkB": _DOT_SIZE}
        ax.annotate(
            name,
            tuple(points[row]),
            tuple(offsets[best]),
            textcoords="offset points",
            ha="center",
            va="center",
            size=_FONT_SIZE,
            arrowprops=leader,
        )


def scatter(
    ax: Axes,
    points: np.ndarray,
    titles: Sequence[str],
    color: pd.Series | None = None,
    shape: pd.Series | None = None,
    *,
    flagged: Sequence[int] | np.ndarray = (),
    faint: Sequence[bool] | np.ndarray = (),
) -> None:
    """Draw the points with their legend, ring the `flagged` rows, and put the `faint` ones behind.

    `points` is (n_points, 2), and `faint` is a mask of them. `titles` are those of the two axes. Without
    `shape`, the levels of `color` differ in shape too.
    """
    size = float(np.clip(600 / np.sqrt(len(points)), 1, 60))
    style: dict[str, Any] = {"s": size, "linewidths": 0, "rasterized": len(points) > _CROWD}
    rows = np.asarray(flagged, dtype=np.intp)
    # In a crowd the level drawn last would hide the others, so levels take turns in layers.
    layers = np.arange(len(points)) % (_LAYERS if len(points) > _CROWD else 1)
    layers[rows] = _LAYERS  # on top, because a mislabelled sample lies inside another group
    layers[np.flatnonzero(faint)] = _BEHIND
    marks = pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "layer": layers, "level": 0, "shape": 0})
    sections: list[tuple[str, list[_LegendKey]]] = []
    if shape is not None:
        marks["shape"], labels = display.sorted_levels(shape, display.MOST_SHAPES)
        keys = [(label, display.SLATE, _marker(code)) for code, label in enumerate(labels)]
        sections.append((_legend_title(shape), keys))
    if color is None:
        _draw_levels(ax, marks, display.PALETTE, style)
    elif display.is_continuous(color):
        _draw_gradient(ax, marks, color, style, side="right" if shape is None else "top")
    else:
        marks["level"], levels = display.color_levels(color)
        if shape is None:
            marks["shape"] = marks["level"]
        _draw_levels(ax, marks, [hue for _, hue in levels], style)
        keys = [(*level, _marker(code if shape is None else 0)) for code, level in enumerate(levels)]
        sections.insert(0, (_legend_title(color), keys))
    if len(rows):
        ax.plot(*points[rows].T, "o", ms=13, mfc="none", mec=display.STATUS_COLORS["fail"])
    if sections:
        _draw_legend(ax, sections)
    ax.set(xlabel=titles[0], ylabel=titles[1])
    ax.spines[["top", "right"]].set_visible(False)


def widen_for_legend(figure: Figure, ax: Axes) -> None:
    """Add the legend's width to the figure, so that the plot keeps its own."""
    if (legend := ax.get_legend()) is not None:
        figure.set_figwidth(figure.get_figwidth() + legend.get_window_extent().width / figure.dpi)


def plain_labels(names: Iterable[object], most: int = LABEL_LENGTH) -> list[str]:
    """Make names into labels that are short, free of control characters, and not read as mathematics."""
    return [
        re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", name).replace("$", r"\$") for name in short_names(names, most)
    ]


def _marker(code: int) -> str:
    return _MARKERS[code % len(_MARKERS)]


def _legend_title(column: pd.Series) -> str:
    return "" if column.name is None else plain_labels([column.name])[0]


def _draw_gradient(
    ax: Axes, marks: pd.DataFrame, column: pd.Series, style: dict[str, Any], side: str
) -> None:
    """Draw the points coloured by the numbers in `column`, with a colour bar on that `side`."""
    values = np.ma.masked_invalid(column.to_numpy(dtype=float, na_value=np.nan))
    norm = Normalize()
    norm.autoscale(values)
    scale: dict[str, Any] = {
        "cmap": colormaps["viridis"].with_extremes(bad=display.GREY),
        "norm": norm,
        "plotnonfinite": True,
    }
    for shape, part in marks.groupby("shape"):
        drawn = ax.scatter(part.x, part.y, c=values[part.index], marker=_marker(shape), **scale, **style)
    ax.figure.colorbar(drawn, ax=ax, label=_legend_title(column), shrink=0.7, location=side)


def _draw_levels(ax: Axes, marks: pd.DataFrame, colors: Sequence[str], style: dict[str, Any]) -> None:
    """Draw the points layer by layer, each in the colour of its level."""
    for (layer, level, shape), part in marks.groupby(["layer", "level", "shape"]):
        alpha = 0.25 if layer == _BEHIND else None
        ax.scatter(part.x, part.y, color=colors[level], marker=_marker(shape), alpha=alpha, **style)


def _draw_legend(ax: Axes, sections: list[tuple[str, list[_LegendKey]]]) -> None:
    """Draw a legend of one or two sections, each a title and its keys.

    The first section's title is the legend's. A second follows a blank line, as an entry without a key.
    """
    handles = []
    labels = []
    for number, (title, keys) in enumerate(sections):
        if number:
            handles += [Line2D([], [], linestyle="")] * 2
            labels += ["", title]
        handles += [Line2D([], [], linestyle="", color=color, marker=marker) for _, color, marker in keys]
        labels += plain_labels([label for label, _, _ in keys], LEGEND_LENGTH)
    legend = ax.legend(
        handles,
        labels,
        title=sections[0][0],
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        alignment="left",
        fontsize="small",
        title_fontproperties={"size": "small", "weight": "bold"},
        ncols=math.ceil(len(labels) / _LEGEND_ROWS),
    )
    if len(sections) > 1:
        legend.get_texts()[len(sections[0][1]) + 1].set_fontweight("bold")


def save_figures(evaluation: Evaluation, folder: Path, formats: Sequence[str]) -> None:
    """Write each figure that applies into `folder`, in each of the file `formats`."""
    pca = evaluation.pca
    assessment = evaluation.assessment
    if not pca.scores.size:
        return
    figures = {
        "pca": _scores_figure(evaluation),
        "scree": _scree_figure(evaluation),
        "loadings": _loadings_figure(pca),
    }
    if assessment.associations:
        figures["associations"] = _associations_figure(assessment)
    if assessment.distances is not None:
        figures["distances"] = _distances_figure(assessment.distances, pca.samples.index)
    # Journals ask for TrueType fonts, and text that stays text can be edited.
    with rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}):
        for name, figure in figures.items():
            for suffix in formats:
                figure.savefig(folder / f"gpupca_{name}.{suffix}", dpi=200)


def _new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def _scores_figure(evaluation: Evaluation) -> Figure:
    pca = evaluation.pca
    assessment = evaluation.assessment
    figure = _new_figure(6.5, 5)
    pcs = list(display.opening_pcs(assessment, len(pca.variance)))
    ax = figure.add_subplot()
    points = pca.scores[:, pcs]
    rows = display.flagged_rows(assessment)[: display.MOST_LABELS]
    color = display.main_label(assessment)
    shape = display.second_label(assessment)
    faint = np.zeros(len(points), bool)
    if (reference := evaluation.reference) is not None:
        unlabelled = pd.Series(["(reference)"] * len(reference.scores))
        matching = display.reference_labels(evaluation, color)
        labels = matching[0] if matching else unlabelled
        points = np.vstack([points, reference.scores[:, pcs]])
        faint = np.append(faint, [True] * len(labels))
        color = display.joined([color, labels])
        shape = None
        ax.set_title("Faint points are the reference's samples", size="small", loc="left")
    scatter(ax, points, [axis_titles(pca)[pc] for pc in pcs], color, shape, flagged=rows, faint=faint)
    names = pca.samples.index
    name_points(ax, points, rows, plain_labels([*names[rows], *names[:_NAMES_COMPARED]])[: len(rows)])
    widen_for_legend(figure, ax)
    return figure


def _scree_figure(evaluation: Evaluation) -> Figure:
    figure = _new_figure(6, 4)
    percent = 100 * evaluation.pca.variance_ratio
    ax = figure.add_subplot()
    numbers = np.arange(1, len(percent) + 1)
    ax.bar(numbers, percent, color=np.where(display.informative(evaluation), display.SLATE, display.PALE))
    ax.set(xlabel="Component (pale: no larger than noise)", ylabel="Variance explained (%)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5]))
    ax.spines[["top", "right"]].set_visible(False)
    return figure


def _loadings_figure(pca: Decomposition, most: int = 20) -> Figure:
    figure = _new_figure(9, 5)
    names = pca.gene_labels
    shown = pca.loadings.T[:2]
    for pc, loadings in enumerate(shown, start=1):
        genes = np.argsort(np.abs(loadings))[-most:]
        genes = genes[np.argsort(loadings[genes])]
        ax = figure.add_subplot(1, len(shown), pc, xlabel=f"Loading on PC{pc}")
        ax.barh(
            range(len(genes)), loadings[genes], color=display.SLATE, tick_label=plain_labels(names[genes])
        )
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def _associations_figure(assessment: Assessment) -> Figure:
    r2, q = display.association_grid(assessment)
    figure = _new_figure(4 + 0.5 * r2.shape[1], 1.6 + 0.3 * len(r2))
    ax = figure.add_subplot(xlabel="Numbers: q < 0.05")
    figure.colorbar(ax.imshow(r2, cmap="Blues", vmin=0, vmax=1, aspect="auto"), label="Adjusted R²")
    ax.set_xticks(range(r2.shape[1]), [f"PC{pc}" for pc in r2.columns])
    ax.set_yticks(range(len(r2)), plain_labels(r2.index))
    for row, column in np.argwhere(q.to_numpy() < 0.05):
        value = r2.iat[row, column]
        ax.text(
            column, row, f"{value:.2f}", ha="center", va="center", color="white" if value > 0.6 else "black"
        )
    return figure


def _distances_figure(distances: Distances, names: pd.Index) -> Figure:
    leaves, positions, heights = display.dendrogram(distances)
    figure = _new_figure(8, 8.5)
    tree, ax = figure.subplots(2, height_ratios=(1, 6), sharex=True)
    tree.plot(positions.T, heights.T, color="black", linewidth=0.7)
    tree.set_axis_off()
    image = ax.imshow(distances.matrix[np.ix_(leaves, leaves)], cmap="Blues_r", aspect="auto")
    figure.colorbar(image, ax=ax, label="Distance", shrink=0.5)
    labels = plain_labels(names[distances.rows[leaves]]) if len(leaves) <= 60 else []
    ax.set_xticks(range(len(labels)), labels, rotation=90, size=7)
    ax.set_yticks(range(len(labels)), labels, size=7)
    return figure
