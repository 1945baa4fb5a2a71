"""Turning what libraries raise on a damaged file into a message."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpupca.errors import InputError, RunError


@contextmanager
def reading(where: str) -> Iterator[None]:
    """h5py, zarr, anndata and the codecs under them raise nearly every kind of exception for bad bytes."""
    try:
        yield
    except (InputError, RunError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{where} cannot be read: {error}") from error
    except Exception as error:
        raise InputError(f"{where} cannot be read, and may be truncated or damaged: {error}") from error
