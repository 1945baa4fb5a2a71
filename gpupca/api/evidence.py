"""Collecting from a fit what the checks need beyond the components."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpupca.api.fit import Fitted
from gpupca.api.result import PCAResult
from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block
from gpupca.blocks.passes import Pass, Sums
from gpupca.io.names import gene_ids, gene_symbols
from gpupca.messages import say
from gpupca.preprocess.genes import top_positions
from gpupca.quality.evidence import Evidence
from gpupca.quality.sex import marker_genes

_EXPRESSION_GENES, _FEWEST_GENES = 2000, 200


def gather_evidence(fitted: Fitted) -> Evidence:
    assert fitted.inspection is not None
    values, cells, seen = fitted.inspection.values, bool(fitted.inspection.cells), fitted.survey
    expression, markers = (None, None) if cells else _expression_and_markers(fitted)
    return Evidence(
        pca=_with_symbols(fitted.result),
        cells=cells,
        expression=expression,
        depth=seen.totals if seen and values.kind == "counts" else None,
        detected=seen.detected if seen else None,
        markers=markers,
        log_scale=fitted.recipe.normalize != "none" or values.kind == "logged",
    )


def _expression_and_markers(fitted: Fitted) -> tuple[np.ndarray, pd.DataFrame]:
    model, given = fitted.result.model, fitted.recipe.given_genes
    normalised = replace(model.preparation, columns=given, clip=None)
    variance = (fitted.candidate_moments or normalised.of(fitted.raw, np.float64).moments()).variance
    top = top_positions(variance, _affordable_genes(fitted, len(variance)))
    top = top[np.argsort(-variance[top], kind="stable")]
    top = top if given is None else given[top]

    genes = model.input_genes
    names = [
        genes.index.astype(str),
        *(other for other in (gene_ids(genes), gene_symbols(genes)) if other is not None),
    ]
    markers = marker_genes(names)
    marker_positions = np.array(list(markers.values()), dtype=np.intp)
    columns = np.union1d(top, marker_positions)
    # The markers follow the top genes, so that each part is a view of the one table.
    order = np.searchsorted(columns, np.append(top, marker_positions))
    task = Pass(
        "Collecting genes", _dense_rows, {"order": order}, reserved=4 * len(order) * fitted.raw.shape[0]
    )
    table = replace(normalised, columns=columns).of(fitted.raw, np.float32).run_pass(task).rows
    if normalised.normalization is not None:
        table *= np.float32(np.log2(normalised.normalization.log_base))
    marker_table = pd.DataFrame(table[:, len(top) :], fitted.result.samples.index, list(markers))
    return table[:, : len(top)], marker_table


def _affordable_genes(fitted: Fitted, n_candidates: int) -> int:
    """The checks hold these genes of every sample, in at most half of the memory budget."""
    n_genes = max(fitted.raw.backend.profile.host_memory // (8 * fitted.raw.shape[0]), _FEWEST_GENES)
    if n_genes >= min(_EXPRESSION_GENES, n_candidates):
        return _EXPRESSION_GENES
    say(f"To stay within memory, the checks compare samples on {n_genes:,} genes, not {_EXPRESSION_GENES:,}.")
    return n_genes


def _dense_rows(backend: Backend, block: Block, sums: Sums, order: Array) -> Array:
    return backend.xp.take(backend.dense(block, np.float32), order, axis=1)


def _with_symbols(result: PCAResult) -> PCAResult:
    """Reports show names as text, and genes by symbol where one is known."""
    genes, samples = (table.set_axis(table.index.astype(str)) for table in (result.genes, result.samples))
    symbols = gene_symbols(genes)
    if symbols is not None and not symbols.equals(genes.index):
        genes = genes.assign(gene_name=symbols.to_numpy())
    return replace(result, genes=genes, samples=samples)
