"""What a report is made from."""

from __future__ import annotations

import datetime
from dataclasses import KW_ONLY, dataclass, field

from gpupca.quality.results import Corrected, Evaluation, ReferenceSamples

__all__ = ["Content", "Corrected", "ReferenceSamples"]


@dataclass(frozen=True, eq=False)
class Content(Evaluation):
    """An evaluation, and the record of the run that made it. None of its texts holds a folder's name."""

    title: str
    command: str
    notes: tuple[str, ...]  # the decisions said during the run
    versions: dict[str, str]
    _: KW_ONLY
    seed: int = 0
    date: datetime.date = field(default_factory=datetime.date.today)
    sums: Content | None = None
