"""Whether two sets of samples are on the same scale, so that they may be joined or projected."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpupca.preprocess.values.detect import MANY_GENES, UNLOGGED, ValueKind
from gpupca.preprocess.values.row_sample import RowSample
from gpupca.preprocess.values.traits import is_whole

_WHOLE_MARGIN = 0.1  # by which the fraction of whole numbers may lie outside the others' range
# The factor by which a level may lie outside the others' range, and that where the kinds differ.
_LEVEL_MARGIN = 1.2
_LEVEL_MARGIN_ACROSS_KINDS = 1.5

# Ratios of the higher set of samples to the lower
_LOGS_OVER_CENTRED = 3  # logs that reach this many times higher than values that may be centred are not
_DIFFERENT_UNITS = 8  # abundances differ by more, in both level and total, only if their units do
_LOG2_OVER_LN_LEVEL = (1.33, 1.56)  # around 1.44
_LOG2_OVER_LN_SPREAD = (1.3, 1.6)
_OVER_LOG10_LEVEL = (2, 6)  # around 2.3 and 3.3
_OVER_LOG10_SPREAD = 1.5  # at least,
_SPREAD_OVER_LEVEL = 0.5  # and at least this fraction of the levels' ratio
_RATIO_WITHOUT_DECIMAL = 10  # a remark gives smaller ratios to one decimal


@dataclass(frozen=True, eq=False)
class ValueSummary:
    """How high a set of samples reaches and how whole its values are, to compare it with another.

    `level` and `whole` are (3,): the lowest, the median and the highest of the samples.
    """

    level: np.ndarray  # see `RowSample.levels`
    whole: np.ndarray  # the fraction of positive values that are whole numbers
    spread: float  # from the 80th percentile up to the level; on a log scale, depth does not change it
    total: float  # of a typical sample
    n_genes: int

    @classmethod
    def from_sample(cls, sample: RowSample) -> Self | None:
        """The summary of a row sample, or None if it has no positive value."""
        rows = sample.by_sample
        if not rows:
            return None
        whole = [np.count_nonzero(is_whole(row)) / len(row) for row in rows]
        percentiles_80 = [row[len(row) * 4 // 5] for row in rows]
        lowest_median_highest = [0, 0.5, 1]
        return cls(
            level=np.quantile(sample.levels, lowest_median_highest),
            whole=np.quantile(whole, lowest_median_highest),
            spread=float(np.median(sample.levels - percentiles_80)),
            total=float(np.median(sample.totals)),
            n_genes=sample.n_genes,
        )

    def includes(self, other: "ValueSummary", margin: float) -> bool:
        """Whether the other's typical sample could be one of these."""
        return bool(
            self.level[0] / margin <= other.level[1] <= self.level[2] * margin
            and self.whole[0] - _WHOLE_MARGIN <= other.whole[1] <= self.whole[2] + _WHOLE_MARGIN
        )


def contradiction(
    ours: ValueKind,
    our_scale: ValueSummary | None,
    theirs: ValueKind,
    their_scale: ValueSummary | None,
    *,
    joining: bool = False,
) -> str | None:
    """A remark on how two sets of samples clearly differ, or None if they do not.

    The remark is empty if their kinds say it. Counts and FPKM of shallow libraries can reach equally high.
    That excuses them unless `joining`, because a model must take back any part of its training data.
    """
    if "other" in (ours.kind, theirs.kind):
        return None
    kinds_differ = not set(ours.kinds) & set(theirs.kinds)
    unlogged = ours.kind in UNLOGGED and theirs.kind in UNLOGGED
    if our_scale is None or their_scale is None:
        return "" if kinds_differ else None
    low, high = sorted((our_scale, their_scale), key=lambda scale: scale.level[1])
    ratio = high.level[1] / low.level[1]
    many_genes = low.n_genes >= MANY_GENES
    # Samples that look alike belong together, whatever was guessed from a few of them.
    margin = _LEVEL_MARGIN_ACROSS_KINDS if kinds_differ else _LEVEL_MARGIN
    alike = low.includes(high, margin) or high.includes(low, margin)
    if alike and not (joining and unlogged and many_genes):
        return None
    if kinds_differ:
        return ""
    decimals = 1 if ratio < _RATIO_WITHOUT_DECIMAL else 0
    remark = f" One is about {ratio:,.{decimals}f} times as large as the other"
    if ours.kind == theirs.kind == "logged" and _differ_in_base(low, high, many_genes):
        return f"{remark}, as logs of different bases are."
    could_be_centred = "scaled" in (ours if low is our_scale else theirs).kinds
    if could_be_centred and ("logged",) in (ours.kinds, theirs.kinds) and ratio > _LOGS_OVER_CENTRED:
        return f"{remark}."
    # Counts differ in depth by any factor, but abundances are made to be comparable.
    comparable = ("abundance",) in (ours.kinds, theirs.kinds) and unlogged
    if comparable and many_genes and min(ratio, high.total / low.total) > _DIFFERENT_UNITS:
        return f"{remark}."
    return None


def _differ_in_base(low: ValueSummary, high: ValueSummary, many_genes: bool) -> bool:
    """Whether two sets of logs seem to have different bases.

    Another base multiplies the level and the spread alike: by 1.44 for 2 and e, by 2.3 or 3.3 for 10.
    """
    if min(low.spread, high.spread) <= 0:
        return False
    by_level = high.level[1] / low.level[1]
    by_spread = high.spread / low.spread
    if (
        many_genes
        and _is_within(by_level, _LOG2_OVER_LN_LEVEL)
        and _is_within(by_spread, _LOG2_OVER_LN_SPREAD)
    ):
        return True
    least_spread = max(_OVER_LOG10_SPREAD, by_level * _SPREAD_OVER_LEVEL)
    return _is_within(by_level, _OVER_LOG10_LEVEL) and bool(by_spread > least_spread)


def _is_within(value: float, bounds: tuple[float, float]) -> bool:
    return bool(bounds[0] < value < bounds[1])
