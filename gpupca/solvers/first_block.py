"""Statistics of a matrix's first block, which are enough to plan by."""

from dataclasses import dataclass

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Block, Csr
from gpupca.blocks.passes import Matrix, Moments, Pass, Sums, add_moments


@dataclass(frozen=True, eq=False)
class FirstBlock:
    moments: Moments
    density: np.ndarray | None  # of each column; None when blocks are dense


def first_block_statistics(matrix: Matrix) -> FirstBlock:
    outcome = matrix.run_pass(Pass("Measuring the first block", _add_statistics, first_block_only=True))
    density = outcome.sums.get("density")
    if isinstance(density, float):
        density = np.full(matrix.shape[1], density)
    return FirstBlock(matrix.finite_moments(outcome), density)


def _add_statistics(backend: Backend, block: Block, sums: Sums) -> None:
    add_moments(backend, block, sums)
    if not isinstance(block, Csr):
        return
    if backend.profile.rates.pair is None:  # then the work is the same for all columns
        sums["density"] = min(1.0, block.data.shape[0] / (block.shape[0] * block.shape[1]))
    else:
        sums["density"] = backend.to_host(backend.column_moments(backend.nonzero(block))[0])
