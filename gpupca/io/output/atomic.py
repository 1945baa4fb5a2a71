"""Outputs that appear whole or not at all, and the receipts that show them to be unchanged since.

A table has no room for a mark of its own, so the size and checksum of each output are kept beside it.
"""

import errno
import json
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from isal import isal_zlib

from gpupca.errors import InputError, RunError

# Moving outputs into place.
_EXCHANGE = ".gpupca-exchange"  # the folder of whichever run is moving its files in
_LONGEST_EXCHANGE = 30  # seconds; a folder that stays for longer is that of a run which was killed
_WRONG_PLACE = {errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG}

# Receipts.
REPORT_RECEIPT = ".gpupca"  # lists the files of a report's folder
_LONGEST_NAME = 200  # bytes, which leaves room within a file system's 255
_READ_BYTES = 2**20


def check_writable(
    path: Path, *, folder: bool, inputs: Iterable[Path], outputs: Iterable[str] = ("*",)
) -> None:
    """Refuse an output that cannot be written or would replace an input: now, not after a long job.

    `outputs` are the name patterns that a folder will receive.
    """
    with _workspace(path, folder=folder) as (target, _):
        replaced = _matching_files(target, outputs) if folder else [target]
        for source in map(Path, inputs):
            if source.exists() and any(file.exists() and file.samefile(source) for file in replaced):
                raise InputError(f"Writing {path} would overwrite the input {source}. Choose another output.")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds."""
    with _workspace(path, folder=False) as (target, workspace):
        staged = workspace / target.name
        yield staged
        _move(staged, target)


@contextmanager
def atomic_folder(path: Path, outdated: Callable[[list[str]], list[str]] = list) -> Iterator[Path]:
    """Yield a staging folder whose files move into `path` if the block succeeds.

    `outdated` is given their names, at a time when no other run can write there. It gives the names of an
    earlier run's files, which go in that order. Files of other names stay.
    """
    with _workspace(path, folder=True) as (target, workspace):
        staged = workspace / "new"
        staged.mkdir()
        yield staged
        try:
            if not target.exists():
                _move(staged, target)
                return
        except OSError:
            if not target.is_dir():  # else another run has just made it
                raise
        with _sole_writer(target, staged) as own:
            _exchange(own / staged.name, target, outdated, backup=own / "old")


@contextmanager
def _sole_writer(target: Path, staged: Path) -> Iterator[Path]:
    """Wait for any other run that writes to `target`. Yield a hidden folder there that holds `staged`.

    This needs no file locks, which some cluster file systems lack. A run that is given up for dead loses its
    staged files, so it can move none in if it does wake up.
    """
    workspace = staged.parent
    claim = workspace / "claim"
    (claim / workspace.name).mkdir(parents=True)
    staged.rename(claim / workspace.name / staged.name)
    exchange = target / _EXCHANGE
    deadline = time.monotonic() + _LONGEST_EXCHANGE
    try:
        while not _renamed(claim, exchange):
            if time.monotonic() > deadline:
                _renamed(exchange, workspace / secrets.token_hex(6))
                deadline = time.monotonic() + _LONGEST_EXCHANGE
            time.sleep(0.05)
        yield exchange / workspace.name
    finally:
        shutil.rmtree(exchange / workspace.name, ignore_errors=True)
        with suppress(OSError):
            exchange.rmdir()


def _renamed(folder: Path, place: Path) -> bool:
    """Rename `folder` to `place`, and return whether that worked.

    It does not if another run has put a folder in that place, or has taken this one away.
    """
    try:
        folder.rename(place)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOENT):
            raise
        return False
    return True


@contextmanager
def _workspace(path: Path, *, folder: bool) -> Iterator[tuple[Path, Path]]:
    """Yield the real target, and a hidden folder on its file system, where a rename is atomic."""
    try:
        target = Path(os.path.realpath(Path(path).expanduser()))
        _check_kind(target, folder=folder)
        nearest = next((place for place in (target, *target.parents) if place.is_dir()), target.parent)
        # Not tempfile: on Windows its owner-only permissions would follow the files out.
        workspace = nearest / f".gpupca-{secrets.token_hex(6)}"
        try:
            workspace.mkdir()
            yield target, workspace
        finally:
            shutil.rmtree(workspace, ignore_errors=True)
    except OSError as error:
        kind = InputError if error.errno in _WRONG_PLACE else RunError
        cause = os.strerror(error.errno) if error.errno else error
        raise kind(f"Cannot write {path}: {cause}.") from error


def _check_kind(target: Path, *, folder: bool) -> None:
    """Refuse a target that exists and is read-only, or is not the kind of thing that is to be written."""
    with suppress(FileNotFoundError):
        target.stat()  # raises if a parent is a file or the name is too long
        if not (target.is_dir() if folder else target.is_file()):
            wanted = "folder" if folder else "regular file"
            raise InputError(f"Cannot write {target}: it exists and is not a {wanted}.")
        if not os.access(target, os.W_OK):
            raise InputError(f"Cannot write {target}: it is read-only.")


def _matching_files(folder: Path, patterns: Iterable[str]) -> list[Path]:
    # Plain names are looked up too, because glob minds case where the file system may not.
    found = {path for pattern in patterns for path in (folder / pattern, *folder.glob(pattern))}
    return sorted(path for path in found if os.path.lexists(path) and not path.is_dir())


def _move(staged: Path, target: Path) -> None:
    """Move `staged` to `target`, making its parent folders. If that fails, they are removed again."""
    missing = [parent for parent in target.parents if not parent.exists()]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        staged.replace(target)
    except BaseException:
        for parent in missing:
            with suppress(OSError):
                parent.rmdir()
        raise


def _exchange(staged: Path, target: Path, outdated: Callable[[list[str]], list[str]], backup: Path) -> None:
    """Move the old files aside and the new ones in, hidden ones first; undo both if either is interrupted."""
    names = sorted(file.name for file in staged.iterdir())
    for name in names:
        _check_kind(target / name, folder=False)
    earlier = outdated(names)
    backup.mkdir()
    try:
        for name in [*(name for name in names if name not in earlier), *earlier]:
            with suppress(FileNotFoundError):
                (target / name).replace(backup / name)
        for name in names:
            (staged / name).replace(target / name)
    except BaseException:
        if not backup.exists():
            raise RunError(f"Another run wrote to {target} meanwhile, and its output stays.") from None
        for name in names:
            if not (staged / name).exists():
                (target / name).unlink()
        for file in backup.iterdir():
            file.replace(target / file.name)
        raise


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
    return any(_has_fingerprint(real, _read_receipt(receipt).get(real.name)) for receipt in receipts)


def unchanged_report_files(folder: Path) -> list[str]:
    """The names of the files of the folder's report that are still as they were written."""
    listed = _read_receipt(folder / REPORT_RECEIPT)
    return (
        [path.name for path in folder.iterdir() if _has_fingerprint(path, listed.get(path.name))]
        if listed
        else []
    )


def _receipt_of(path: Path) -> Path:
    """The path of the hidden receipt beside a single output."""
    real = Path(os.path.realpath(path))
    return real.with_name(f".{os.fsdecode(os.fsencode(real.name)[-_LONGEST_NAME:])}.gpupca")


def _read_receipt(receipt: Path) -> dict[str, object]:
    """Each file's fingerprint by its name; nothing if the receipt is missing or damaged."""
    try:
        return dict(json.loads(receipt.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _has_fingerprint(path: Path, fingerprint: object) -> bool:
    return fingerprint is not None and path.is_file() and _fingerprint(path) == fingerprint


def _fingerprint(path: Path) -> str:
    """The file's size and CRC-32, which is enough to notice an edit and as fast as reading the file."""
    checksum = 0
    with path.open("rb") as file:
        while content := file.read(_READ_BYTES):
            checksum = isal_zlib.crc32(content, checksum)
        return f"{file.tell()} bytes, CRC-32 {checksum:08x}"
