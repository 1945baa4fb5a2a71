"""What of a sample table may leave the machine. Reports get passed on, so `qc` decides that as it reads."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from gpupca.messages import logger, recording, say
from gpupca.personal import is_about_birth, is_personal
from gpupca.quality.columns import read_level_labels


@dataclass(eq=False)
class Privacy:
    """One run's rule for personal columns, and what it has done so far. No later stage sees their values.

    A personal column is left out, unless it is among `kept` or an option needs it. Then it is `numbered`:
    each of its values becomes a pseudonym such as "subject_1".
    """

    kept: frozenset[str] = frozenset()  # the columns that the user chose to publish as they are
    labels: frozenset[str] = frozenset()  # those that an option reads as labels
    covariates: frozenset[str] = frozenset()  # those that an option reads as labels or as numbers
    left_out: list[str] = field(default_factory=list)
    numbered: list[str] = field(default_factory=list)
    _pseudonyms: dict[str, str] = field(default_factory=dict, repr=False)

    def screen(self, samples: pd.DataFrame) -> pd.DataFrame:
        """The sample table without personal details."""
        screened = samples.copy(deep=False)
        for key, column in samples.items():
            name = str(key)
            if not self.hides(name, column):
                continue
            if name in self.labels | self.covariates:
                screened[key] = self._number(name, column)
            else:
                screened = screened.drop(columns=[key], errors="ignore")
                self.left_out.append(name)
        return screened

    def hides(self, name: str, column: pd.Series) -> bool:
        """Whether `screen` would leave this column out or number it."""
        is_measure = name in self.covariates and column.dtype.kind in "iuf" and is_about_birth(name)
        return name not in self.kept and not is_measure and is_personal(name, column)

    def translate(self, names: Iterable[object]) -> list[object]:
        """Turn samples' or subjects' names as the user knows them into those of the screened table."""
        if not self._pseudonyms:
            return list(names)
        longest_first = sorted(self._pseudonyms, key=len, reverse=True)
        # A sample that is summed by several columns has their values joined by "_" or "|".
        pattern = re.compile(rf"(?<![^_|])({'|'.join(map(re.escape, longest_first))})(?![^_|])")
        known = set(self._pseudonyms.values())
        return [
            name if str(name) in known else pattern.sub(lambda match: self._pseudonyms[match[0]], str(name))
            for name in names
        ]

    def _number(self, name: str, column: pd.Series) -> pd.Series:
        """Replace a column's values by pseudonyms, and log who is who for the user alone."""
        with recording():  # what is said of the spellings quotes them, so it stays out of the report
            labels = read_level_labels(name, column)
        known = set(self._pseudonyms.values())  # a table is screened again once its cells are summed
        people = [label for label in labels.dropna().unique() if label not in known]
        for person in people:
            self._pseudonyms.setdefault(person, f"subject_{len(self._pseudonyms) + 1}")
        if people:
            self.numbered.append(name)
            say(f"Column {name!r} looks like a personal detail, so the outputs have numbers in its place.")
            legend = "; ".join(f"{self._pseudonyms[person]} is {person}" for person in people)
            logger.info(f"{legend}. To publish the values as they are, name the column in categorical.")
        pseudonyms = labels.rename_categories({person: self._pseudonyms[person] for person in people})
        return pd.Series(pseudonyms, column.index)
