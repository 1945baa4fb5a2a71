"""HDF5 and Zarr without loading either library: recognising them, and ending cleanly when they are damaged.

A damaged file can send the library into an endless loop, during which Python runs no signal handler.
"""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpupca.errors import InputError, RunError

ZARR_MARKERS = (".zgroup", "zarr.json")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"

_handlers: dict[int, Any] = {}  # empty in a library call, since Ctrl-C must not end a notebook's kernel


def is_hdf5(path: Path) -> bool:
    """Whether the file has HDF5's signature: at the start, or after a user block of 2**n bytes."""
    with path.open("rb") as file:
        for offset in (0, *(2**power for power in range(9, path.stat().st_size.bit_length()))):
            file.seek(offset)
            if file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
                return True
    return False


def is_zarr(path: Path) -> bool:
    """Whether `path` is a folder or a zip file that holds a Zarr store."""
    if path.is_dir():
        return any((path / marker).is_file() for marker in ZARR_MARKERS)
    import zipfile  # only here, since even `gpupca --help` imports this module

    if not zipfile.is_zipfile(path):
        return path.name.lower().endswith(".zarr.zip")  # cut short, which reading will say
    with zipfile.ZipFile(path) as archive:
        return any(member.rpartition("/")[2] in ZARR_MARKERS for member in archive.namelist())


@contextmanager
def reading(where: str) -> Iterator[None]:
    """Turn a failure within the block into an `InputError` that names `where`.

    h5py, zarr, anndata and the codecs under them raise nearly every kind of exception for bad bytes.
    """
    try:
        yield
    except (InputError, RunError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{where} cannot be read: {error}") from error
    except Exception as error:
        raise InputError(f"{where} cannot be read, and may be truncated or damaged: {error}") from error


def allow_ending_on(signals: Iterable[int]) -> None:
    """Let these signals end the process at once while HDF5 reads a file's structure."""
    for number in signals:
        handler = signal.getsignal(number)
        if callable(handler):
            _handlers[number] = handler


@contextmanager
def ending_at_once(at_once: bool = True) -> Iterator[None]:
    """Within the block, the signals given to `allow_ending_on` end the process without any cleaning up.

    A nested `ending_at_once(False)` puts their handlers back, for work that has something to clean up.
    """
    numbers = _handlers if threading.current_thread() is threading.main_thread() else {}
    before = {
        number: signal.signal(number, signal.SIG_DFL if at_once else _handlers[number]) for number in numbers
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
