"""Names beside the points of a Matplotlib plot, placed so that they cover as little as they can."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from gpupca.report.display import GREY

# In typographic points. The layout settles only when the figure is drawn, so these are estimates.
_FONT_SIZE, _CHARACTER_WIDTH, _LINE, _DOT = 7, 4.4, 9, 6
_MOST_POINTS_AVOIDED = 500
_LINES_AWAY = np.array([0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5])


def name_points(ax: Axes, points: np.ndarray, rows: Sequence[int] | np.ndarray, names: Sequence[str]) -> None:
    """Write each row's name at the nearest place inside the plot that is clear of names and points."""
    size = np.array(ax.get_window_extent().size) * 72 / ax.figure.dpi
    low, high = np.transpose([ax.get_xlim(), ax.get_ylim()])
    at = (points - low) / (high - low) * size
    dots = at[:: -(-len(at) // _MOST_POINTS_AVOIDED)]
    taken = np.column_stack([dots, np.tile([_DOT, 1], (len(dots), 1))])  # x, y, width, and cost of covering
    for row, name in zip(rows, names, strict=True):
        width = _CHARACTER_WIDTH * len(name)
        across = (width / 2 + 2 * _DOT) * np.array([1, -1])
        offsets = np.array([(dx, dy) for dy in _LINE * _LINES_AWAY for dx in across])
        places = at[row] + offsets
        apart = np.abs(places[:, None] - taken[:, :2])
        covers = (2 * apart[..., 0] < width + taken[:, 2]) & (apart[..., 1] < _LINE - 1)
        outside = (np.abs(places - size / 2) > (size - [width, 0]) / 2).any(axis=1)
        best = np.argmin(covers @ taken[:, 3] + 200 * outside + np.abs(offsets[:, 1]) / (2 * _LINE))
        taken = np.vstack([taken, [*places[best], width, 100]])
        leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0, "shrinkB": _DOT}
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
