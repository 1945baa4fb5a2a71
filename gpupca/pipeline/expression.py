"""Collecting the values on which the checks compare samples."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block
from gpupca.blocks.matrix import Matrix
from gpupca.blocks.passes import Pass, Sums
from gpupca.io.genes.names import gene_ids, gene_symbols
from gpupca.messages import say
from gpupca.pipeline.prepare import Prepared
from gpupca.preprocess.gene_selection import top_positions
from gpupca.quality.checks.sex import marker_genes

_EXPRESSION_GENES, _FEWEST_GENES = 2000, 200


def expression_and_markers(prepared: Prepared) -> tuple[np.ndarray, pd.DataFrame]:
    measured = prepared.measured
    raw, given, genes = measured.raw, measured.recipe.given_genes, measured.dataset.genes
    normalised = replace(prepared.preparation, columns=given, clip=None)
    variance = (measured.moments or normalised.of(raw, np.float64).moments()).variance
    top = top_positions(variance, _affordable_genes(raw, len(variance)))
    top = top[np.argsort(-variance[top], kind="stable")]
    top = top if given is None else given[top]

    names = [
        genes.index.astype(str),
        *(other for other in (gene_ids(genes), gene_symbols(genes)) if other is not None),
    ]
    markers = marker_genes(names)
    marker_positions = np.array(list(markers.values()), dtype=np.intp)
    columns = np.union1d(top, marker_positions)
    # The markers follow the top genes, so that each part is a view of the one table.
    order = np.searchsorted(columns, np.append(top, marker_positions))
    task = Pass("Collecting genes", _dense_rows, {"order": order}, reserved=4 * len(order) * raw.shape[0])
    table = replace(normalised, columns=columns).of(raw, np.float32).run_pass(task).rows
    if normalised.normalization is not None:
        table *= np.float32(np.log2(normalised.normalization.log_base))
    marker_table = pd.DataFrame(table[:, len(top) :], measured.dataset.samples.index, list(markers))
    return table[:, : len(top)], marker_table


def _affordable_genes(raw: Matrix, n_candidates: int) -> int:
    """The checks hold these genes of every sample, in at most half of the memory budget."""
    n_genes = max(raw.backend.profile.host_memory // (8 * raw.shape[0]), _FEWEST_GENES)
    if n_genes >= min(_EXPRESSION_GENES, n_candidates):
        return _EXPRESSION_GENES
    say(f"To stay within memory, the checks compare samples on {n_genes:,} genes, not {_EXPRESSION_GENES:,}.")
    return n_genes


def _dense_rows(backend: Backend, block: Block, sums: Sums, order: Array) -> Array:
    return backend.xp.take(backend.dense(block, np.float32), order, axis=1)
