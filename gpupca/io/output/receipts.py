"""Receipts: hidden files that tell whether gpupca wrote a file, and whether it is still as it was written.

A table has no room for a mark of its own, so the size and checksum of each output are kept beside it.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from isal import isal_zlib

from gpupca.io.output.atomic import atomic_file

REPORT_RECEIPT = ".gpupca"  # lists the files of a report's folder
_LONGEST_NAME = 200  # bytes, which leaves room within a file system's 255
_READ_BYTES = 2**20


@contextmanager
def file_with_receipt(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path`, with a receipt, if the block succeeds."""
    with atomic_file(_receipt_of(path)) as staged_receipt, atomic_file(path) as staged:
        yield staged
        write_receipt([staged], staged_receipt)


def write_receipt(files: Iterable[Path], receipt: Path) -> None:
    """Record these files as they are now."""
    receipt.write_text(json.dumps({file.name: _fingerprint(file) for file in files}))


def is_as_written(path: Path) -> bool:
    """Whether gpupca wrote this file, alone or in a report, and nobody has changed it since."""
    real = Path(os.path.realpath(path))
    receipts = _receipt_of(real), real.with_name(REPORT_RECEIPT)
    return any(_matches(real, _read(receipt).get(real.name)) for receipt in receipts)


def unchanged_report_files(folder: Path) -> list[str]:
    """The names of the files of the folder's report that are still as they were written."""
    listed = _read(folder / REPORT_RECEIPT)
    return [path.name for path in folder.iterdir() if _matches(path, listed.get(path.name))] if listed else []


def _receipt_of(path: Path) -> Path:
    real = Path(os.path.realpath(path))
    return real.with_name(f".{os.fsdecode(os.fsencode(real.name)[-_LONGEST_NAME:])}.gpupca")


def _read(receipt: Path) -> dict[str, object]:
    """Each file's fingerprint by its name; nothing if the receipt is missing or damaged."""
    try:
        return dict(json.loads(receipt.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _matches(path: Path, fingerprint: object) -> bool:
    return fingerprint is not None and path.is_file() and _fingerprint(path) == fingerprint


def _fingerprint(path: Path) -> str:
    """CRC-32 is enough to notice an edit, and is computed as fast as the file is read."""
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(_READ_BYTES):
            checksum = isal_zlib.crc32(piece, checksum)
        return f"{file.tell()} bytes, CRC-32 {checksum:08x}"
