"""Median-of-ratios size factors (Anders and Huber 2010): a sample's typical ratio to the geometric mean."""

import math

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, take_columns
from gpupca.blocks.passes import Matrix, Sums
from gpupca.errors import InputError
from gpupca.messages import say
from gpupca.preprocess.normalize.rowwise import by_tiles, pick, replace_unless

_ENOUGH_GENES = 100  # for a steady median; or a tenth of a small panel
_FALLBACK_GENES = 1000  # or half of a small panel


def whole_counts[Form: Block](backend: Backend, block: Form) -> Form:
    """Estimated counts are rounded, as they are on their way from tximport into DESeq2."""
    return backend.map_values(block, backend.xp.round)


def fit_reference(raw: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The geometric means of the genes that ratios are taken over (0 for others), and who has any counts."""
    outcome = raw.run("Fitting size factors", _add_logs)
    log_sums, detected = (raw.backend.to_host(outcome.sums[name]) for name in ("logs", "detected"))
    filled = outcome.rows
    if not filled.any():
        raise InputError("vst needs counts, but every value rounds to 0. Choose another `normalize`.")
    used = _steady_genes(detected, int(filled.sum()))
    return np.where(used, np.exp(log_sums / detected.clip(min=1)), 0), filled


def size_factors(backend: Backend, block: Block, reference: np.ndarray) -> Array:
    """Zeros are left out of the median. A sample with nothing else gets 1."""
    xp, used = backend.xp, np.flatnonzero(reference)
    if not used.size:
        return backend.zeros(block.shape[0]) + 1
    means = backend.asarray(reference[used])

    def median_ratio(tile: Array) -> Array:
        ratios = xp.sort(whole_counts(backend, tile) / means, axis=1, stable=False)
        middle = (backend.count_true(ratios <= 0) + used.size - 1) / 2
        # The median is that of the logarithms, so two middle ratios meet at their geometric mean.
        median = xp.sqrt(pick(backend, ratios, middle) * pick(backend, ratios, middle + 0.5))
        return replace_unless(backend, median != 0, median, 1)[:, 0]

    return by_tiles(backend, take_columns(block, used), median_ratio)


def _steady_genes(detected: np.ndarray, n_samples: int) -> np.ndarray:
    """The genes without a zero, or the most often detected ones if those are too few."""
    complete, n_expressed = detected == n_samples, np.count_nonzero(detected)
    if complete.sum() >= min(_ENOUGH_GENES, n_expressed / 10):
        return complete
    used = detected >= np.sort(detected)[-min(_FALLBACK_GENES, math.ceil(n_expressed / 2))]
    cause = f"All but {complete.sum()} of the genes have" if complete.any() else "Every gene has"
    say(
        f"{cause} a zero in some sample, so size factors come from the positive counts of the "
        f"{used.sum():,} most often detected genes."
    )
    return used


def _add_logs(backend: Backend, block: Block, sums: Sums) -> Array:
    xp, one = backend.xp, backend.asarray(1, np.float64)

    def add_tile(tile: Array) -> Array:
        counts = whole_counts(backend, tile)
        present = counts > 0
        sums.add("logs", backend.row_sums(xp.log(xp.maximum(counts, one)).T))
        sums.add("detected", backend.count_true(present.T)[:, 0])
        return backend.count_true(present)[:, 0] > 0

    return by_tiles(backend, block, add_tile)
