"""Bringing blocks into the range in which a precision multiplies them well."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpupca.backend.base import HALF, Backend
from gpupca.backend.block import Block, Csr
from gpupca.blocks.passes import Matrix, Moments

# No entry of a matrix, or of its product with a unit vector, exceeds its Frobenius norm.
_HALF_NORM = 2.0**13  # float16 ends at 65,504
_SHIFT_STEPS = 256  # to a standard deviation
_NORMS = {"float16": (2.0**6, 60_000.0), "float32": (1e-10, 1e15), "float64": (0.0, np.inf)}


@dataclass(frozen=True, eq=False)
class Conversion:
    """Y = (X - shift) * scale in `precision`, with a shift and a scale for each gene. None does nothing."""

    precision: np.dtype
    shift: np.ndarray | None = None
    scale: np.ndarray | None = None
    by_row: bool = False  # the blocks have genes in rows

    @classmethod
    def to_half(cls, moments: Moments, inverse_scale: np.ndarray, *, center: bool, by_row: bool) -> Self:
        """To the centred and scaled matrix, nearly, times the number that fits it to float16's range."""
        norm = cls(HALF, moments.mean if center else None, inverse_scale).norm(moments)
        scale = inverse_scale * (_HALF_NORM / norm if norm else 1)
        if not center:
            return cls(HALF, None, scale, by_row)
        # All of a gene's zeros become one value, whose rounding errors would add up. So it is made exact.
        spread = np.sqrt(moments.variance) * scale
        with np.errstate(all="ignore"):
            step = 2 ** np.floor(np.log2(spread / _SHIFT_STEPS)) / scale
            shift = np.where(spread > 0, np.round(moments.mean / step) * step, moments.mean)
        return cls(HALF, shift, scale, by_row)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The shift and the scale by name, where they do something."""
        return {name: values for name in ("shift", "scale") if (values := getattr(self, name)) is not None}

    def norm(self, moments: Moments) -> float:
        """The Frobenius norm of Y."""
        squares = moments.squares + moments.count * (moments.mean - self.arrays.get("shift", 0)) ** 2
        return float(np.sqrt((squares * self.arrays.get("scale", 1) ** 2).sum()))

    def suits(self, moments: Moments) -> bool:
        """Whether products of Y neither overflow nor underflow."""
        low, high = _NORMS[self.precision.name]
        return low <= self.norm(moments) <= high

    def without_shift_of(self, genes: np.ndarray) -> Self:
        if self.shift is None:
            return self
        shift = self.shift.copy()
        shift[genes] = 0
        return replace(self, shift=shift if shift.any() else None)

    def of(self, matrix: Matrix, *, keep: bool = False) -> Matrix:
        return matrix.then(self, keep=keep) if self.arrays else matrix

    def __call__(self, backend: Backend, block: Block, rows: slice) -> Block:
        genes = rows if self.by_row else slice(None)
        arrays = {name: backend.asarray(values[genes]) for name, values in self.arrays.items()}
        if isinstance(block, Csr) and self.by_row and self.shift is None and self.precision != HALF:
            return backend.cast(backend.scale_rows(block, arrays["scale"]), self.precision)  # it stays sparse
        return backend.convert(block, self.precision, **arrays, by_row=self.by_row)
