"""What the user says of the sample table's columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Design:
    groups: Sequence[str] = ()
    subject: str | None = None
    batch: str | None = None
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    seed: int = 0

    @property
    def roles(self) -> dict[str, Sequence[str]]:
        """The columns that each option names, of the options that give a column a role."""
        single = {"subject": self.subject, "batch": self.batch}
        return {"group": self.groups} | {role: [name] for role, name in single.items() if name is not None}

    @property
    def categories(self) -> set[str]:
        """The columns that must be read as categories."""
        return set(self.categorical).union(*self.roles.values())

    def within(self, samples: pd.DataFrame) -> "Design":
        """Without the columns that the table lacks."""
        there = set(map(str, samples.columns))
        groups, categorical, numeric = (
            tuple(name for name in names if name in there)
            for names in (self.groups, self.categorical, self.numeric)
        )
        subject, batch = (name if name in there else None for name in (self.subject, self.batch))
        return Design(groups, subject, batch, categorical, numeric, self.seed)
