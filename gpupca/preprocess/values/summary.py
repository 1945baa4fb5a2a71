"""Whether two sets of samples are on the same scale, so that they may be joined or projected."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpupca.preprocess.values.detect import MANY_GENES, UNLOGGED, ValueKind
from gpupca.preprocess.values.row_sample import RowSample
from gpupca.preprocess.values.traits import is_whole


@dataclass(frozen=True, eq=False)
class ValueSummary:
    """`level` and `whole` hold the lowest, the median and the highest of the samples."""

    level: np.ndarray  # see `RowSample.levels`
    whole: np.ndarray  # the fraction of positive values that are whole numbers
    spread: float  # from the 80th percentile up to the level; on a log scale, depth does not change it
    total: float  # of a typical sample
    n_genes: int

    @classmethod
    def from_sample(cls, sample: RowSample) -> Self | None:
        if not (rows := sample.by_sample):
            return None
        whole = [np.count_nonzero(is_whole(row)) / len(row) for row in rows]
        spread = np.median(sample.levels - [row[len(row) * 4 // 5] for row in rows])
        level, whole_range = (np.quantile(values, [0, 0.5, 1]) for values in (sample.levels, whole))
        return cls(level, whole_range, float(spread), float(np.median(sample.totals)), sample.n_genes)

    def includes(self, other: "ValueSummary", margin: float) -> bool:
        """Whether the other's typical sample could be one of these."""
        return bool(
            self.level[0] / margin <= other.level[1] <= self.level[2] * margin
            and self.whole[0] - 0.1 <= other.whole[1] <= self.whole[2] + 0.1
        )


def contradiction(
    ours: ValueKind,
    our_scale: ValueSummary | None,
    theirs: ValueKind,
    their_scale: ValueSummary | None,
    *,
    joining: bool = False,
) -> str | None:
    """None unless the two clearly differ. Then a remark on how, which is empty if their kinds say it.

    Counts and FPKM of shallow libraries can reach equally high. That excuses them unless `joining`, because a
    model must take back any part of its training data.
    """
    if "other" in (ours.kind, theirs.kind):
        return None
    kinds_differ = not set(ours.kinds) & set(theirs.kinds)
    unlogged = ours.kind in UNLOGGED and theirs.kind in UNLOGGED
    if our_scale is None or their_scale is None:
        return "" if kinds_differ else None
    low, high = sorted((our_scale, their_scale), key=lambda scale: scale.level[1])
    ratio, many_genes = high.level[1] / low.level[1], low.n_genes >= MANY_GENES
    # Samples that look alike belong together, whatever was guessed from a few of them.
    margin = 1.5 if kinds_differ else 1.2
    alike = low.includes(high, margin) or high.includes(low, margin)
    if alike and not (joining and unlogged and many_genes):
        return None
    if kinds_differ:
        return ""
    remark = f" One is about {ratio:,.{1 if ratio < 10 else 0}f} times as large as the other"
    if ours.kind == theirs.kind == "logged" and _differ_in_base(low, high, many_genes):
        return f"{remark}, as logs of different bases are."
    could_be_centred = "scaled" in (ours if low is our_scale else theirs).kinds
    if could_be_centred and ("logged",) in (ours.kinds, theirs.kinds) and ratio > 3:
        return f"{remark}."
    # Counts differ in depth by any factor, but abundances are made to be comparable.
    comparable = ("abundance",) in (ours.kinds, theirs.kinds) and unlogged
    return f"{remark}." if comparable and many_genes and min(ratio, high.total / low.total) > 8 else None


def _differ_in_base(low: ValueSummary, high: ValueSummary, many_genes: bool) -> bool:
    """Another base multiplies the level and the spread alike: by 1.44 for 2 and e, by 2.3 or 3.3 for 10."""
    if min(low.spread, high.spread) <= 0:
        return False
    by_level, by_spread = high.level[1] / low.level[1], high.spread / low.spread
    if many_genes and 1.33 < by_level < 1.56 and 1.3 < by_spread < 1.6:
        return True
    return bool(2 < by_level < 6 and by_spread > max(1.5, by_level / 2))
