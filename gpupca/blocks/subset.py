"""Some rows or some columns of a source, cut out as blocks are read."""

import numpy as np

from gpupca.backend.block import Block, take_columns, take_rows
from gpupca.blocks.source import Source, read_offsets


class _Subset(Source):
    def __init__(self, source: Source, shape: tuple[int, int]) -> None:
        self.source, self.shape = source, shape
        self.dtype, self.nnz, self.gpu = source.dtype, source.nnz, source.gpu  # nnz is an upper bound
        self.in_memory = source.in_memory

    def paths(self) -> tuple[str, ...]:
        return self.source.paths()


class Columns(_Subset):
    """The columns at `positions`, in that order."""

    def __init__(self, source: Source, positions: np.ndarray) -> None:
        super().__init__(source, (source.shape[0], len(positions)))
        self.positions, self.alignment = np.asarray(positions), source.alignment

    def read(self, start: int, stop: int) -> Block:
        return take_columns(self.source.read(start, stop), self.positions)

    def row_offsets(self) -> np.ndarray:
        return read_offsets(self.source)


class Rows(_Subset):
    """The rows where `mask` is true."""

    def __init__(self, source: Source, mask: np.ndarray) -> None:
        self.positions = np.flatnonzero(mask)
        super().__init__(source, (len(self.positions), source.shape[1]))

    def read(self, start: int, stop: int) -> Block:
        wanted = self.positions[start:stop]
        return take_rows(self.source.read(int(wanted[0]), int(wanted[-1]) + 1), wanted - wanted[0])

    def row_offsets(self) -> np.ndarray:
        # Skipped rows are read too, so they count toward a block's size.
        return read_offsets(self.source)[np.append(self.positions, self.positions[-1] + 1)]


class RowRange(_Subset):
    """The rows `start:stop`."""

    def __init__(self, source: Source, start: int, stop: int) -> None:
        super().__init__(source, (stop - start, source.shape[1]))
        self.start, self.alignment = start, 1 if start % source.alignment else source.alignment

    def read(self, start: int, stop: int) -> Block:
        return self.source.read(self.start + start, self.start + stop)

    def row_offsets(self) -> np.ndarray:
        return read_offsets(self.source)[self.start : self.start + self.shape[0] + 1]
