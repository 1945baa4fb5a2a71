"""The types of the public functions' arguments, and the message for a misspelt keyword."""

import inspect
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import wraps
from os import PathLike
from typing import TYPE_CHECKING

import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from gpupca.errors import UnknownKeywordError

if TYPE_CHECKING:
    from anndata import AnnData
    from distributed import Client

type FilePath = str | PathLike[str]
# CuPy and Dask arrays are array-like.
type Input = FilePath | ArrayLike | sparse.sparray | sparse.spmatrix | pd.DataFrame | AnnData
type Data = Input | Sequence[Input]
type Sheet = FilePath | pd.DataFrame
type Selection = FilePath | ArrayLike  # names or a mask
type Names = str | Sequence[str]
type Cluster = Client | FilePath


def suggesting_keywords[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Make a function answer an unknown keyword with the nearest one that it has."""
    known = [name for name in inspect.signature(function).parameters if name not in ("self", "data")]

    @wraps(function)
    def checked(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        for name in keywords.keys() - {"data", *known}:
            guesses = get_close_matches(name, known, 1)
            advice = f"Did you mean {guesses[0]}?" if guesses else f"It takes {', '.join(known)}"
            raise UnknownKeywordError(f"{function.__name__} has no keyword {name!r}. {advice}")
        return function(*arguments, **keywords)

    return checked
