"""The few negative values that a correction leaves among unlogged ones."""

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block
from gpupca.blocks.passes import Matrix, Sums


def zero_negatives[Form: Block](backend: Backend, block: Form, rows: slice) -> Form:
    """Zero in place of each negative value. Multiplying turns -Inf into NaN; a maximum would hide it."""
    return backend.map_values(block, lambda values: values * backend.xp.astype(values >= 0, values.dtype))


def count_negatives(raw: Matrix) -> tuple[int, float]:
    """How many values are negative, and the magnitude of their sum."""
    counts, sums = raw.run("Counting negative values", _sum_negatives).rows.sum(axis=0)
    return int(counts), -float(sums)


def _sum_negatives(backend: Backend, block: Block, sums: Sums) -> Array:
    below = backend.map_values(block, lambda values: values * backend.xp.astype(values < 0, values.dtype))
    return backend.xp.stack([backend.row_sums(backend.nonzero(below)), backend.row_sums(below)], axis=1)
