"""The scatter plot of scores in Matplotlib, for `result.plot` and the saved figures."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gpupca.report import display
from gpupca.report.names import LABEL_LENGTH, LEGEND_LENGTH, short_names

_MARKERS = "osD^PvX*<>phd"  # one more than MOST_SHAPES, for missing values
_CROWD = 5_000  # more points than this become one image inside vector formats
_LAYERS, _BEHIND = 10, -1
_LEGEND_ROWS = 21
_Key = tuple[str, str, str]  # a line of the legend: label, colour and marker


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

    Without `shape`, the levels of `color` differ in shape too.
    """
    size = float(np.clip(600 / np.sqrt(len(points)), 1, 60))
    style: dict[str, Any] = {"s": size, "linewidths": 0, "rasterized": len(points) > _CROWD}
    rows = np.asarray(flagged, dtype=np.intp)
    # In a crowd the level drawn last would hide the others, so levels take turns in layers.
    layers = np.arange(len(points)) % (_LAYERS if len(points) > _CROWD else 1)
    layers[rows] = _LAYERS  # on top, because a mislabelled sample lies inside another group
    layers[np.flatnonzero(faint)] = _BEHIND
    marks = pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "layer": layers, "level": 0, "shape": 0})
    sections: list[tuple[str, list[_Key]]] = []
    if shape is not None:
        marks["shape"], labels = display.sorted_levels(shape, display.MOST_SHAPES)
        keys = [(label, display.SLATE, _marker(code)) for code, label in enumerate(labels)]
        sections.append((_title(shape), keys))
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
        sections.insert(0, (_title(color), keys))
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
    """Short, free of control characters, and not read as mathematics."""
    return [
        re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", name).replace("$", r"\$") for name in short_names(names, most)
    ]


def _marker(code: int) -> str:
    return _MARKERS[code % len(_MARKERS)]


def _title(column: pd.Series) -> str:
    return "" if column.name is None else plain_labels([column.name])[0]


def _draw_gradient(
    ax: Axes, marks: pd.DataFrame, column: pd.Series, style: dict[str, Any], side: str
) -> None:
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
    ax.figure.colorbar(drawn, ax=ax, label=_title(column), shrink=0.7, location=side)


def _draw_levels(ax: Axes, marks: pd.DataFrame, colors: Sequence[str], style: dict[str, Any]) -> None:
    for (layer, level, shape), part in marks.groupby(["layer", "level", "shape"]):
        alpha = 0.25 if layer == _BEHIND else None
        ax.scatter(part.x, part.y, color=colors[level], marker=_marker(shape), alpha=alpha, **style)


def _draw_legend(ax: Axes, sections: list[tuple[str, list[_Key]]]) -> None:
    """The first section's title is the legend's. A second follows a blank line, as an entry without a key."""
    handles, labels = [], []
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
        ncols=-(-len(labels) // _LEGEND_ROWS),
    )
    if len(sections) > 1:
        legend.get_texts()[len(sections[0][1]) + 1].set_fontweight("bold")
