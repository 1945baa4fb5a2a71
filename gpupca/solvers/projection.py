"""Scores of new samples on known components, and how far each sample lies off them."""

from dataclasses import dataclass

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, Csr
from gpupca.blocks.passes import PRODUCT_ROWS, Matrix, NotFiniteError, Pass, Sums


@dataclass(frozen=True, eq=False)
class Components:
    """Each array has a row for each used gene."""

    mean: np.ndarray
    shift: np.ndarray
    inverse_scale: np.ndarray
    loadings: np.ndarray


def scores_and_residuals(
    matrix: Matrix, genes: np.ndarray, components: Components, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """One pass. `genes` says which gene each column is, and the others take their means."""
    filled = (components.mean - components.shift) * components.inverse_scale
    filled[genes] = 0
    arguments = {name: getattr(components, name)[genes] for name in ("shift", "inverse_scale", "loadings")}
    arguments |= {"filled_scores": filled @ components.loadings, "filled_squares": float(filled @ filled)}
    task = Pass("Projecting", _project, arguments | {"dtype": dtype}, last=True, tile_rows=PRODUCT_ROWS)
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
    xp, block = backend.xp, backend.for_products(block, np.float64)
    if isinstance(block, Csr):  # subtracting the shift would fill it
        center = shift * inverse_scale
        block = block.with_data(block.data * backend.by_column(block, inverse_scale))
        scores = backend.product(block, loadings) - center @ loadings
        excess = block.data * (block.data - backend.by_column(block, 2 * center))
        squares = backend.row_sums(block.with_data(excess)) + center @ center
    else:
        block = backend.convert(block, np.float64, shift, inverse_scale)
        scores, squares = backend.product(block, loadings), backend.row_sums(block * block)
    scores = scores + filled_scores
    outside = squares + filled_squares - xp.sum(scores * scores, axis=1)
    residuals = xp.sqrt(xp.maximum(outside, xp.zeros_like(outside)))
    return backend.cast(xp.concat([scores, residuals[:, None]], axis=1), dtype)
