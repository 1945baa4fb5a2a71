"""Values as compact JSON for the page."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpupca.report.names import short_names

_MOST_CHARACTERS = 200


def embed(data: Any) -> str:
    """JSON that cannot close the script element which holds it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")


def texts(values: Iterable[object]) -> list[str]:
    return short_names(values, _MOST_CHARACTERS)


def numbers(values: Any, digits: int = 6) -> list[Any]:
    """Rounded to significant digits, but never within the whole part; None where not finite."""
    values = np.asarray(values, dtype=float)
    with np.errstate(all="ignore"):
        factor = 10.0 ** np.clip(digits - 1 - np.floor(np.log10(np.abs(values))), 0, 300)
        return np.where(np.isfinite(values), np.round(values * factor) / factor, np.array(None)).tolist()
