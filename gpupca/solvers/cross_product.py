"""The pass that sums a matrix's cross-product: dense for common columns, sparse for rare ones."""

from dataclasses import dataclass, replace

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, Csr
from gpupca.backend.cpu import Cpu
from gpupca.blocks.design_matrix import DesignMatrix, add_totals
from gpupca.blocks.passes import Matrix, Moments, Pass, Sums, add_moments
from gpupca.solvers.conversion import Conversion

_SUM_BYTES = 16  # for each entry: its float64 sum, and one block's partial sum


@dataclass(frozen=True, eq=False)
class CrossProduct:
    """YᵀY, where Y is the matrix after `conversion`. Its rows and columns are in `order`."""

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
    backend, (n_rows, n_columns) = matrix.backend, matrix.shape
    rare = np.empty(0, np.intp)
    if density is not None:
        rare = matrix.runner.worker.rates.rare_columns(density, n_rows)
    common = np.delete(np.arange(n_columns), rare)
    if conversion.by_row:
        matrix, arguments = conversion.of(matrix), {}
    else:
        conversion = conversion.without_shift_of(rare)
        arguments = {name: values[common] for name, values in conversion.arrays.items()}
    layout = _Layout(common, rare, conversion.precision, moments)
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
    return CrossProduct(total, np.append(common, rare), conversion, measured, totals)


@dataclass(frozen=True, eq=False)
class _Layout:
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
    common, rare = layout.common, layout.rare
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
    backend.add_square(sums["common"], dense)
    if isinstance(block, Csr) and rare.size:
        assert isinstance(backend, Cpu)  # no other device has a rate for pairs, so none has rare columns
        backend.add_rare_products(sums["rare"], backend.take_columns(block, rare), dense)
