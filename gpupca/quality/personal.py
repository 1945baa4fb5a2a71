"""Columns of a sample table that may identify a person. Reports get passed on, so these stay out of them."""

import re

import pandas as pd

from gpupca.quality.design import Design

_WHO = "patient|subject|donor|participant|person|physician"
_WHOSE = f"first|last|middle|given|family|full|maiden|sur|fore|{_WHO}"
_TITLE = re.compile(
    rf"\b(({_WHOSE}) ?(s )?names?|name of ({_WHOSE})|initials"
    r"|dob|d o b|born|birth ?(date|day|year|place)|(date|year|place) ?of ?birth"
    r"|mrn|ssn|nhs|(medical|hospital) ?(record|number|no)|social ?security|insurance|passport"
    r"|address|street|post(al)? ?code|zip ?code|zip$|(tele)?phone|e ?mail)\b"
)
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.[a-zA-Z]{2,}")
_FULL_NAME = re.compile(r"([^\W\d_][^\s\d_]+,? )+[^\W\d_][^\s\d_]+")
_ROWS_READ = 100


def personal_columns(samples: pd.DataFrame, design: Design) -> tuple[str, ...]:
    """The columns whose title or values look personal, except those that the user named in an option."""
    named = design.categories.union(design.numeric)
    return tuple(
        str(name)
        for name, column in samples.items()
        if str(name) not in named and _is_personal(str(name), column)
    )


def split_words(name: str) -> list[str]:
    """'SeqRun_2' holds 'seq' and 'run'."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _is_personal(name: str, column: pd.Series) -> bool:
    title = " ".join(split_words(name))
    texts = [value.strip() for value in column.iloc[:_ROWS_READ] if isinstance(value, str) and value.strip()]
    full_names = re.fullmatch(f"name|{_WHO}", title) and texts and all(map(_FULL_NAME.fullmatch, texts))
    return bool(_TITLE.search(title) or full_names or any(map(_EMAIL.fullmatch, texts)))
