"""The cross-product of a matrix, summed over blocks that are first converted to the working precision."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpupca.backend.arrays import Array, Block, Csr
from gpupca.backend.base import HALF, Backend
from gpupca.backend.cpu import Cpu
from gpupca.blocks.design_matrix import DesignMatrix, add_totals
from gpupca.blocks.passes import Matrix, Moments, Pass, Sums, add_moments

# No entry of a matrix, or of its product with a unit vector, exceeds its Frobenius norm.
_HALF_NORM = 2.0**13  # float16 ends at 65,504
_SHIFT_STEPS = 256  # to a standard deviation
# The range of Frobenius norms whose products each precision can hold.
_NORMS = {"float16": (2.0**6, 60_000.0), "float32": (1e-10, 1e15), "float64": (0.0, np.inf)}

_SUM_BYTES = 16  # for each entry: its float64 sum, and one block's partial sum


@dataclass(frozen=True, eq=False)
class Conversion:
    """A transform of blocks to Y = (X - shift) * scale in `precision`.

    The shift and the scale are (n_genes,), or None to do nothing.
    """

    precision: np.dtype
    shift: np.ndarray | None = None
    scale: np.ndarray | None = None
    by_row: bool = False  # the blocks have genes in rows

    @classmethod
    def to_half(cls, moments: Moments, inverse_scale: np.ndarray, *, center: bool, by_row: bool) -> Self:
        """The conversion to nearly the centred and scaled matrix, times a number that fits it to float16."""
        norm = cls(HALF, shift=moments.mean if center else None, scale=inverse_scale).norm(moments)
        scale = inverse_scale * (_HALF_NORM / norm if norm else 1)
        if not center:
            return cls(HALF, scale=scale, by_row=by_row)
        # All of a gene's zeros become one value, whose rounding errors would add up. So it is made exact.
        spread = np.sqrt(moments.variance) * scale
        with np.errstate(all="ignore"):
            step = 2 ** np.floor(np.log2(spread / _SHIFT_STEPS)) / scale
            shift = np.where(spread > 0, np.round(moments.mean / step) * step, moments.mean)
        return cls(HALF, shift=shift, scale=scale, by_row=by_row)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The shift and the scale by name, where they do something."""
        named = {"shift": self.shift, "scale": self.scale}
        return {name: values for name, values in named.items() if values is not None}

    def norm(self, moments: Moments) -> float:
        """The Frobenius norm of Y."""
        squares = (
            moments.squared_deviations + moments.count * (moments.mean - self.arrays.get("shift", 0)) ** 2
        )
        return float(np.sqrt((squares * self.arrays.get("scale", 1) ** 2).sum()))

    def suits(self, moments: Moments) -> bool:
        """Whether products of Y neither overflow nor underflow."""
        low, high = _NORMS[self.precision.name]
        return low <= self.norm(moments) <= high

    def without_shift_of(self, genes: np.ndarray) -> Self:
        """The conversion that leaves the genes at these positions unshifted."""
        if self.shift is None:
            return self
        shift = self.shift.copy()
        shift[genes] = 0
        return replace(self, shift=shift if shift.any() else None)

    def apply_to(self, matrix: Matrix, *, keep: bool = False) -> Matrix:
        """The matrix whose blocks are converted in each pass, or the same one if nothing shifts or scales.

        With `keep`, the converted blocks that fit are cached.
        """
        return matrix.map_blocks_for_passes(self, keep=keep) if self.arrays else matrix

    def __call__(self, backend: Backend, block: Block, rows: slice) -> Block:
        genes = rows if self.by_row else slice(None)
        arrays = {name: backend.asarray(values[genes]) for name, values in self.arrays.items()}
        if isinstance(block, Csr) and self.by_row and self.shift is None and self.precision != HALF:
            return backend.cast(backend.scale_rows(block, arrays["scale"]), self.precision)  # it stays sparse
        return backend.convert(block, self.precision, **arrays, by_row=self.by_row)


@dataclass(frozen=True, eq=False)
class CrossProduct:
    """The sum YᵀY, (n_columns, n_columns), where Y is the matrix after `conversion`.

    Its rows and columns are in `order`, (n_columns,).
    """

    total: Array
    order: np.ndarray
    conversion: Conversion
    moments: Moments | None  # of the matrix's own columns, if they were asked for
    totals: np.ndarray | None  # UᵀX, if a design was given


def sum_cross_product(
    matrix: Matrix,
    conversion: Conversion,
    density: np.ndarray | None,
    label: str,
    *,
    moments: bool = False,
    design: DesignMatrix | None = None,
) -> CrossProduct:
    """Sum YᵀY over the converted blocks, in one pass that also gathers any moments and totals asked for.

    `density` (n_columns,) tells the rare columns, which stay sparse and come last. It is None for dense
    blocks.
    """
    backend = matrix.backend
    n_rows, n_columns = matrix.shape
    rare = np.empty(0, np.intp)
    if density is not None:
        rare = matrix.runner.worker.rates.rare_columns(density, n_rows)
    common = np.delete(np.arange(n_columns), rare)
    if conversion.by_row:
        matrix = conversion.apply_to(matrix)
        arguments = {}
    else:
        conversion = conversion.without_shift_of(rare)
        arguments = {name: values[common] for name, values in conversion.arrays.items()}
    layout = _Layout(common=common, rare=rare, precision=conversion.precision, moments=moments)
    task = Pass(
        label,
        _add_cross_product,
        arguments | {"layout": layout},
        scratch=_SUM_BYTES * n_columns**2,
        tile_rows=None,
    )
    if design is not None:
        task = design.given_to(replace(task, scratch=task.scratch + 8 * design.n_columns * n_columns))
    outcome = matrix.run_pass(task)

    total = outcome.sums.pop("common")
    if rare.size:
        top = backend.xp.concat([total, backend.zeros(common.size, rare.size)], axis=1)
        total = backend.xp.concat([top, outcome.sums.pop("rare")])
    total = backend.xp.tril(total)
    with np.errstate(all="ignore"):  # sums that overflowed are not used
        total += backend.xp.tril(total, k=-1).T
    measured = matrix.finite_moments(outcome) if moments else None
    totals = backend.to_host(outcome.sums["totals"]) if design else None
    return CrossProduct(
        total=total, order=np.append(common, rare), conversion=conversion, moments=measured, totals=totals
    )


@dataclass(frozen=True, eq=False)
class _Layout:
    """Which columns a pass makes dense and which stay sparse, its precision, and whether it takes moments."""

    common: np.ndarray
    rare: np.ndarray
    precision: np.dtype
    moments: bool


def _add_cross_product(
    backend: Backend,
    block: Block,
    sums: Sums,
    layout: _Layout,
    shift: Array | None = None,
    scale: Array | None = None,
    design: Csr | None = None,
) -> None:
    common = layout.common
    rare = layout.rare
    if "common" not in sums:
        sums["common"] = backend.zeros(common.size, common.size)
        sums["rare"] = backend.zeros(rare.size, common.size + rare.size)
    if layout.moments:
        add_moments(backend, block, sums)
    if design is not None:
        add_totals(backend, block, sums, design)
    dense = backend.convert(
        backend.take_columns(block, common) if rare.size else block, layout.precision, shift, scale
    )
    backend.add_cross_product(sums["common"], dense)
    if isinstance(block, Csr) and rare.size:
        assert isinstance(backend, Cpu)  # no other device has a rate for pairs, so none has rare columns
        backend.add_rare_products(sums["rare"], backend.take_columns(block, rare), dense)
