"""Where blocks come from."""

from abc import ABC, abstractmethod

import numpy as np

from gpupca.backend.block import Block, Csr, to_host


class Source(ABC):
    """A matrix that can be read by ranges of rows.

    A source pickles (paths, never handles; nothing that grows with a file), and many threads read it at
    once, so `read` starts no threads and should release the GIL for its heavy work.
    """

    shape: tuple[int, int]
    dtype: np.dtype  # native byte order
    nnz: int | None = None  # stored values of a sparse source; None when blocks are dense
    alignment: int = 1  # ranges that start at a multiple of this are cheapest to read
    in_memory: bool = False  # reading costs next to nothing
    gpu: int | None = None  # the GPU that holds the blocks, if they are not on the host

    @property
    def n_stored(self) -> int:
        return self.shape[0] * self.shape[1] if self.nnz is None else self.nnz

    @abstractmethod
    def read(self, start: int, stop: int) -> Block:
        """Rows `start:stop`, as a 2-D array in any memory order or a valid `Csr`. May be a view."""

    def read_on_host(self, start: int, stop: int) -> Block:
        return to_host(self.read(start, stop))

    def dense_row(self, row: int) -> np.ndarray:
        block = self.read_on_host(row, row + 1)
        return np.array((block.to_scipy().toarray() if isinstance(block, Csr) else block)[0], np.float64)

    def row_offsets(self) -> np.ndarray | None:
        """The `indptr` of a sparse source that knows it, so that blocks can be cut to equal size."""
        return None

    def paths(self) -> tuple[str, ...]:
        """The absolute paths that another process must see in order to read this source."""
        return ()

    def transposed(self) -> "Source | None":
        """The same values by columns, if they can be read that way without a copy."""
        return None


def read_offsets(source: Source) -> np.ndarray:
    """How many values must be read before each row, and after the last; estimated where unknown."""
    if (offsets := source.row_offsets()) is not None:
        return offsets
    return np.linspace(0, source.n_stored, source.shape[0] + 1, dtype=np.int64)
