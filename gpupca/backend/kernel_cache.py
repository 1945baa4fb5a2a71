"""Keeping numba's compiled kernels on disk, so that no fault of the disk or of another job can end a run.

numba's own cache numbers its files in the order of compiling and lists them in an index. Two jobs that
compile different signatures at once take the same number, and the index then points to the wrong code.
"""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile


class _FilesByKey(IndexDataCacheFile):
    """A file for each compiled signature, named after all that the code depends on. There is no index."""

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._name(key), data)

    def load(self, key: Any) -> Any:
        try:
            return self._load_data(self._name(key))
        except (OSError, EOFError, pickle.UnpicklingError):  # absent, or cut short: it is compiled again
            return None

    def _name(self, key: Any) -> str:
        digest = hashlib.sha256(repr((key, self._source_stamp, numba.__version__)).encode()).hexdigest()
        return f"{Path(self._index_name).stem}.{digest[:24]}.nbc"


class KernelCache(FunctionCache):
    """The compiled code of one function on disk, to be set as its dispatcher's `_cache`."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _FilesByKey(self.cache_path, self._impl.filename_base, source_stamp)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # as in a home folder over its quota
            super().save_overload(signature, compiled)
