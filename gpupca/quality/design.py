"""What the user says of the sample table's columns."""

from collections.abc import Sequence
from dataclasses import dataclass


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

    @property
    def group(self) -> str | None:
        return self.groups[0] if self.groups else None
