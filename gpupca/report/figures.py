"""The figures that `qc` saves, for papers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpupca.decomposition import Decomposition
from gpupca.quality.results import Assessment, Distances
from gpupca.report import display
from gpupca.report.content import Content
from gpupca.report.point_labels import name_points
from gpupca.report.scatter import plain_labels, scatter, widen_for_legend
from gpupca.report.wording import axis_titles

_NAMES_COMPARED = 1_000  # to learn which words of a long name are shared


def save_figures(content: Content, folder: Path, formats: Sequence[str]) -> None:
    pca, assessment = content.pca, content.assessment
    if not pca.scores.size:
        return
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


def _figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def _scores(content: Content) -> Figure:
    pca, assessment, figure = content.pca, content.assessment, _figure(6.5, 5)
    pcs, ax = list(display.opening_pcs(assessment, len(pca.variance))), figure.add_subplot()
    points, rows = pca.scores[:, pcs], display.flagged_rows(assessment)[: display.MOST_LABELS]
    color, shape = display.main_label(assessment), display.second_label(assessment)
    faint = np.zeros(len(points), bool)
    if (reference := content.reference) is not None:
        unlabelled = pd.Series(["(reference)"] * len(reference.scores))
        labels, *_ = *display.reference_labels(content, color), unlabelled
        points, faint = np.vstack([points, reference.scores[:, pcs]]), np.append(faint, [True] * len(labels))
        color, shape = display.joined([color, labels]), None
        ax.set_title("Faint points are the reference's samples", size="small", loc="left")
    scatter(ax, points, [axis_titles(pca)[pc] for pc in pcs], color, shape, flagged=rows, faint=faint)
    names = pca.samples.index
    name_points(ax, points, rows, plain_labels([*names[rows], *names[:_NAMES_COMPARED]])[: len(rows)])
    widen_for_legend(figure, ax)
    return figure


def _scree(content: Content) -> Figure:
    figure, percent = _figure(6, 4), 100 * content.pca.variance_ratio
    ax, numbers = figure.add_subplot(), np.arange(1, len(percent) + 1)
    ax.bar(numbers, percent, color=np.where(display.informative(content), display.SLATE, display.PALE))
    ax.set(xlabel="Component (pale: no larger than noise)", ylabel="Variance explained (%)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5]))
    ax.spines[["top", "right"]].set_visible(False)
    return figure


def _loadings(pca: Decomposition, most: int = 20) -> Figure:
    figure, names, shown = _figure(9, 5), pca.gene_labels, pca.loadings.T[:2]
    for pc, loadings in enumerate(shown, start=1):
        genes = np.argsort(np.abs(loadings))[-most:]
        genes = genes[np.argsort(loadings[genes])]
        ax = figure.add_subplot(1, len(shown), pc, xlabel=f"Loading on PC{pc}")
        ax.barh(
            range(len(genes)), loadings[genes], color=display.SLATE, tick_label=plain_labels(names[genes])
        )
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def _associations(assessment: Assessment) -> Figure:
    r2, q = display.association_grid(assessment)
    figure = _figure(4 + 0.5 * r2.shape[1], 1.6 + 0.3 * len(r2))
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


def _distances(distances: Distances, names: pd.Index) -> Figure:
    leaves, positions, heights = display.dendrogram(distances)
    figure = _figure(8, 8.5)
    tree, ax = figure.subplots(2, height_ratios=(1, 6), sharex=True)
    tree.plot(positions.T, heights.T, color="black", linewidth=0.7)
    tree.set_axis_off()
    image = ax.imshow(distances.matrix[np.ix_(leaves, leaves)], cmap="Blues_r", aspect="auto")
    figure.colorbar(image, ax=ax, label="Distance", shrink=0.5)
    labels = plain_labels(names[distances.rows[leaves]]) if len(leaves) <= 60 else []
    ax.set_xticks(range(len(labels)), labels, rotation=90, size=7)
    ax.set_yticks(range(len(labels)), labels, size=7)
    return figure
