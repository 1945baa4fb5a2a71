"""Writing through HDF5, which cannot close a file after a failed write and may crash at exit."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from io import FileIO
from pathlib import Path
from typing import Any


def write_hdf5(path: Path, fill: Callable[["ForgivingFile"], None]) -> None:
    """`fill` meets neither write errors nor Ctrl-C. Both are raised once it has ended."""
    # Signals reach only the main thread.
    with ForgivingFile(path, "w+") as stream, ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(fill, stream).result()
        except BaseException as error:
            stream.failure = stream.failure or error
    if stream.failure is not None:
        raise stream.failure


class ForgivingFile(FileIO):
    """After the first failure, it drops what it is given."""

    failure: BaseException | None = None

    def write(self, buffer: Any, /) -> int:
        rest = whole = memoryview(buffer).cast("B")
        try:
            while rest and self.failure is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0
