"""The input that a result came from, remembered so that a plot can be coloured by any gene."""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from gpupca.pipeline.options import InputOptions

_MOST_VALUES_KEPT = 20_000_000


@dataclass(frozen=True, eq=False)
class Origin:
    """An input and the options that it was read with."""

    get_data: Callable[[], Any]  # gives None once the data are gone
    options: InputOptions

    @classmethod
    def of(cls, data: Any, options: InputOptions) -> "Origin":
        """Remember a path or a small matrix. A large matrix is not kept alive for the result's sake."""
        local = replace(options, client=None, workers=None, gpus=None)
        local = replace(
            local, sample_sheet=_absolute(local.sample_sheet), annotation=_absolute(local.annotation)
        )
        data = _absolute(data)
        parts = data if isinstance(data, list | tuple) else [data]
        if sum(math.prod(getattr(part, "shape", ())) for part in parts) <= _MOST_VALUES_KEPT:
            return cls(lambda: data, local)
        try:
            return cls(weakref.ref(data), local)
        except TypeError:  # such as a list of matrices
            return cls(_nothing, local)

    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        """Pickle as None: like a saved result, a pickled one holds no expression values."""
        return _nothing, ()


def _absolute(given: Any) -> Any:
    """Paths in a form that outlasts a change of directory. Anything else is returned as it is."""
    if isinstance(given, list | tuple) and given and isinstance(given[0], str | PathLike):
        return list(map(_absolute, given))
    return Path(given).expanduser().absolute() if isinstance(given, str | PathLike) else given


def _nothing() -> None:
    return None
