"""Scores of new samples on known components, and how far each sample lies off them."""

import numpy as np

from gpupca.backend.arrays import Array, Block, Csr
from gpupca.backend.base import Backend
from gpupca.blocks.passes import PRODUCT_ROWS, Matrix, NotFiniteError, Pass, Sums
from gpupca.solvers.centering import Scaling


def scores_and_residuals(
    matrix: Matrix, genes: np.ndarray, scaling: Scaling, loadings: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's scores (n_rows, n_comps) and its distance off the components (n_rows,), in one pass.

    `loadings` is (n_genes, n_comps). `genes` (n_columns,) says which gene each column is, and the others take
    their means. A gene that was constant has no part in the scores, but counts, unscaled, in the distance.
    """
    varied = scaling.inverse_scale > 0
    inverse_scale = np.where(varied, scaling.inverse_scale, 1)
    loadings = loadings * varied[:, None]
    filled = (scaling.mean - scaling.shift) * inverse_scale
    filled[genes] = 0
    arguments = {
        "shift": scaling.shift[genes],
        "inverse_scale": inverse_scale[genes],
        "loadings": loadings[genes],
        "filled_scores": filled @ loadings,
        "filled_squares": float(filled @ filled),
        "dtype": dtype,
    }
    task = Pass("Projecting", _project, arguments, last=True, tile_rows=PRODUCT_ROWS)
    rows = matrix.run_pass(task).rows
    if not np.isfinite(rows[:, -1]).all():
        raise NotFiniteError
    return rows[:, :-1], rows[:, -1].astype(np.float64)


def _project(
    backend: Backend,
    block: Block,
    sums: Sums,
    *,
    shift: Array,
    inverse_scale: Array,
    loadings: Array,
    filled_scores: Array,
    filled_squares: float,
    dtype: np.dtype,
) -> Array:
    """Each row's scores and then its residual, by Pythagoras: the loadings are orthonormal."""
    xp = backend.xp
    block = backend.for_products(block, np.float64)
    if isinstance(block, Csr):  # subtracting the shift would fill it
        center = shift * inverse_scale
        block = block.with_data(block.data * backend.by_column(block, inverse_scale))
        scores = backend.product(block, loadings) - center @ loadings
        excess = block.data * (block.data - backend.by_column(block, 2 * center))
        squares = backend.row_sums(block.with_data(excess)) + center @ center
    else:
        block = backend.convert(block, np.float64, shift, inverse_scale)
        scores = backend.product(block, loadings)
        squares = backend.row_sums(block * block)
    scores = scores + filled_scores
    outside = squares + filled_squares - xp.sum(scores * scores, axis=1)
    residuals = xp.sqrt(xp.maximum(outside, xp.zeros_like(outside)))
    return backend.cast(xp.concat([scores, residuals[:, None]], axis=1), dtype)
