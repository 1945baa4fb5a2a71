"""What a report is made from."""

from dataclasses import dataclass

from gpupca.decomposition import Decomposition
from gpupca.quality.assessment import Assessment


@dataclass(frozen=True, eq=False)
class Content:
    pca: Decomposition
    assessment: Assessment
    title: str
    command: str
    notes: tuple[str, ...]  # the decisions said during the run
    versions: dict[str, str]
    pseudobulk: str | None = None  # the column by which cells were summed into samples
    normalization: str = "Values were used as given, without normalisation."  # for the methods paragraph
