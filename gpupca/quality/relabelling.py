"""How much likelier the data would be if one label were changed, or two were swapped.

The 0/1 label y of two groups is regressed on the genes with a ridge penalty. With K the samples' Gram matrix,
and A the inverse of K + λI once every other level is projected out, the misfit is Q = yᵀAy / var(y).
A change of labels that gives Q' has the log likelihood ratio (df / 2) log(Q / Q'). Whatever else the samples
differ by, such as donor or sex, is in K and so is discounted.
"""

from dataclasses import dataclass

import numpy as np

from gpupca.quality.statistics import indicators


@dataclass(frozen=True, eq=False)
class Relabelling:
    """Log likelihood ratios, each -inf where the change is not possible."""

    moves: np.ndarray  # samples x levels: giving a sample that label
    swaps: np.ndarray  # samples x samples
    positions: np.ndarray  # samples x levels: from 0 at its own group to 1 at that one, as the others see it


def relabel(kernel: np.ndarray, codes: np.ndarray, strata: np.ndarray | None = None) -> Relabelling:
    """`kernel` is K + λI. Any `strata` are projected out, and only swaps within one are tried."""
    n, sizes = len(codes), np.bincount(codes)
    design = (
        indicators(codes)
        if strata is None
        else np.hstack([indicators(codes), indicators(np.unique(strata, return_inverse=True)[1])])
    )
    precision = np.linalg.inv(kernel)
    weighted = precision @ design
    values, vectors = np.linalg.eigh(design.T @ weighted)
    estimable = values > 1e-10 * values[-1]
    covariance = vectors[:, estimable] / values[estimable] @ vectors[:, estimable].T
    estimator = weighted @ covariance
    residual = precision - estimator @ weighted.T
    half_df = (n - estimable.sum() + 1) / 2

    # For levels a and b, A is `residual` plus one outer product, so that a change d of y gives
    # yᵀAy a factor of var(a - b) dᵀ residual d + (1 + (estimator[a] - estimator[b]) d)².
    variance = _of_differences(covariance)[codes, : len(sizes)]
    leverage = estimator[np.arange(n), codes][:, None] - estimator[:, : len(sizes)]
    alone = variance * np.diag(residual)[:, None]
    between = leverage[:, codes]
    swapped = variance[:, codes] * _of_differences(residual) + (1 - between - between.T) ** 2
    own = sizes[codes][:, None]
    moved = (alone + (1 - leverage) ** 2) * own * sizes / np.maximum((own - 1) * (sizes + 1), 1)

    can_move = (codes[:, None] != np.arange(len(sizes))) & (own > 1) & (sizes > 0) & (strata is None)
    can_swap = (codes[:, None] != codes) & (True if strata is None else strata[:, None] == strata)
    moves, swaps = (
        np.where(possible, -half_df * np.log(np.maximum(ratio, 1e-12)), -np.inf)
        for possible, ratio in ((can_move, moved), (can_swap, swapped))
    )
    return Relabelling(moves, swaps, leverage / np.maximum(alone + leverage**2, 1e-12))


def _of_differences(covariance: np.ndarray) -> np.ndarray:
    """The variance of the difference of each pair."""
    return np.diag(covariance)[:, None] + np.diag(covariance) - 2 * covariance
