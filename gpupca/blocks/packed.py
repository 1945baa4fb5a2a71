"""Host blocks of counts in about a byte a value, so that a file's blocks can wait for the next pass."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpupca.backend.block import Block, Csr, values_of

_MOST_EXCEPTIONS = 1 / 16  # of the values; each takes 12 or 16 bytes


@dataclass(frozen=True, eq=False)
class Packed:
    """The values as bytes, and apart from them the few that are not whole numbers from 0 to 255."""

    narrow: Block
    positions: np.ndarray  # of the exceptions, among the values in C order
    exceptions: np.ndarray

    @classmethod
    def of(cls, block: Block) -> Self | None:
        """None if too many values do not fit a byte."""
        values = values_of(block)
        narrow = values.astype(np.uint8, order="C")
        differs = narrow != values
        if np.count_nonzero(differs) > _MOST_EXCEPTIONS * values.size:
            return None
        positions = np.flatnonzero(differs)
        if not isinstance(block, Csr):
            return cls(narrow, positions, values.flat[positions])
        indices = block.indices.astype(np.min_scalar_type(block.n_columns))
        return cls(Csr(narrow, indices, block.indptr, block.n_columns), positions, values[positions])

    def unpacked(self) -> Block:
        values = values_of(self.narrow).astype(self.exceptions.dtype)
        values.flat[self.positions] = self.exceptions
        if not isinstance(block := self.narrow, Csr):
            return values
        return Csr(values, block.indices.astype(np.int32), block.indptr, block.n_columns)
