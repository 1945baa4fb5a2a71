"""How long each kind of work takes on a device, and the choices that follow from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_WORTH_COMPILING = 0.4  # seconds of dense products, below which loading numba costs more than it saves


@dataclass(frozen=True)
class Rates:
    """Seconds for each unit of work on one thread. They are fixed, so that plans and results repeat."""

    square: float  # a multiply-add of a symmetric product
    thin: float  # a multiply-add of a dense block with a thin matrix
    sparse: float | None  # the same for a sparse block; None if the device makes every block dense
    pair: float | None  # the product of two stored values of a row; None if the device has no such kernel
    touch: float  # streaming one value through memory
    read: float  # getting one stored value from a file, on one thread
    prepare: float  # summing, selecting and normalising one stored count
    eigh: float  # a full eigendecomposition, over the cube of its size
    full_eigh_up_to: int  # beyond this size, iterating for the leading eigenvectors is quicker
    narrowest: int = 16  # a thin matrix costs as much as one of this many columns
    half: float = 0  # a multiply-add in float16, on a device that has it
    scatter: float = 0  # a GPU putting a stored value in its place in a dense row
    slow_double: float = 0  # added to a float64 multiply-add, on a GPU with few units for those
    launch: float = 0  # starting a kernel
    stall: float = 0  # waiting for the device and working on the host meanwhile
    eigh_row: float = 0  # a GPU's eigendecomposition also launches kernels for each row

    def eigh_seconds(self, size: float) -> float:
        return size**3 * self.eigh + max(size, 100) * self.eigh_row

    def decomposes_fully(self, size: int, n_pairs: int) -> bool:
        return size <= max(self.full_eigh_up_to, 12 * n_pairs)

    def keeps_sparse(self, density: float, precision: np.dtype) -> bool:
        """Whether a sparse block is multiplied as it is. Making it dense about doubles the dense cost."""
        if self.sparse is None or precision == np.float16:
            return False
        return density * self.sparse < 2 * self.thin + self.slowdown(precision)

    def slowdown(self, precision: np.dtype) -> float:
        """What a dense multiply-add in that precision costs beyond the usual rates."""
        return self.slow_double if precision == np.float64 else 0

    def square_row(self, rare_stored: Any, n_common: Any) -> Any:
        """One row's part of a symmetric product, given its stored values in the columns kept sparse."""
        mixed = rare_stored * n_common * (self.sparse or 0)
        return n_common**2 / 2 * self.square + mixed + rare_stored**2 / 2 * (self.pair or 0)

    def rare_columns(self, density: np.ndarray, n_rows: int) -> np.ndarray:
        """The columns that a symmetric product had best keep sparse."""
        order = np.argsort(density, kind="stable")
        stored = np.append(0, np.cumsum(density[order]))
        seconds = n_rows * self.square_row(stored, np.arange(len(order), -1, -1))
        if self.pair is None or seconds[0] - seconds.min() < _WORTH_COMPILING:
            return order[:0]
        return np.sort(order[: seconds.argmin()])
