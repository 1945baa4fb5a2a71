"""Telling the columns of a sample table that may identify a person."""

import re

import pandas as pd

_WHO = (
    "patient|pt|subject|donor|participant|person|individual|proband|owner"
    "|physician|doctor|clinician|mother|father|parent|guardian|spouse|kin|contact"
)
_WHOSE = f"f|l|first|last|middle|given|family|full|maiden|sur|fore|{_WHO}"
_BIRTH = r"dob|d o b|yob|born|birth ?(date|dt|day|year|yr|place)|(date|dt|year|place) ?(of)? ?birth"
_PERSONAL_COLUMN_NAME = re.compile(
    rf"\b(({_WHOSE}) ?(s )?names?|name of ({_WHOSE})|initials|{_BIRTH}"
    r"|mrn|mr ?(no|num|number)|ssn|nhs|(medical|hospital) ?(record|number|no)|social ?security|insurance"
    r"|passport|address|street|post(al)? ?code|zip ?code|zip$"
    r"|(tele|cell)?phone|mobile( (no|number))?$|e ?mail)\b"
)
_MAY_HOLD_NAMES = re.compile(rf"name|({_WHO})( (id|label|code))?")
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.[a-zA-Z]{2,}")
_FULL_NAME = re.compile(r"([^\W\d_][^\s\d_]*,? )+[^\W\d_][^\s\d_]+")
_ROWS_READ = 2000
# Beyond this fraction of different values, no check reads a column as labels unless an option names it.
MOSTLY_DISTINCT = 0.75


def is_personal(name: str, column: pd.Series) -> bool:
    """Whether the column's name or most of its values look like a person's details."""
    words = " ".join(split_words(name))
    if _PERSONAL_COLUMN_NAME.search(words):
        return True
    # Rows from all over the table, because the first thousands of cells may be one donor's.
    sampled = column.iloc[:: len(column) // _ROWS_READ + 1].dropna()
    texts = [value.strip() for value in sampled.unique() if isinstance(value, str) and value.strip()]
    if any(map(_EMAIL.search, texts)):
        return True
    full_names = [text for text in texts if _FULL_NAME.fullmatch(text)]
    if _MAY_HOLD_NAMES.fullmatch(words):
        return 2 * len(full_names) > len(texts)
    # Under any other name "Basal Cell" may be a label, so only a column that no check would use is suspect.
    capitalised = [text for text in full_names if text[0].isupper() and text.split()[-1][0].isupper()]
    return len(texts) > MOSTLY_DISTINCT * len(sampled) and 2 * len(capitalised) > len(texts)


def is_about_birth(name: str) -> bool:
    """Whether a column's name is like "birth_year", whose numbers measure something and name no one."""
    return re.search(rf"\b({_BIRTH})\b", " ".join(split_words(name))) is not None


def split_words(name: str) -> list[str]:
    """Split a name into its words, in lower case: 'SeqRun_2' holds 'seq' and 'run'."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
