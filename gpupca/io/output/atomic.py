"""Outputs that appear whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpupca.errors import InputError, RunError

_WRONG_PLACE = {errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG}


def check_writable(
    path: Path, *, folder: bool, inputs: Iterable[Path], outputs: Iterable[str] = ("*",)
) -> None:
    """Fail now, not after a long job. `outputs` are the name patterns that a folder will receive."""
    with _workspace(path, folder=folder) as (target, _):
        replaced = _matching(target, outputs) if folder else [target] * target.exists()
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
def atomic_folder(path: Path, stale: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a staging folder whose files move into `path` if the block succeeds.

    Files there that match a `stale` pattern are from an earlier run and go. Others stay.
    """
    with _workspace(path, folder=True) as (target, workspace):
        staged = workspace / "new"
        staged.mkdir()
        yield staged
        if target.exists():
            _exchange(staged, target, stale, backup=workspace / "old")
        else:
            _move(staged, target)


@contextmanager
def _workspace(path: Path, *, folder: bool) -> Iterator[tuple[Path, Path]]:
    """The real target, and a hidden folder on its file system, where a rename is atomic."""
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
    with suppress(FileNotFoundError):
        target.stat()  # raises if a parent is a file or the name is too long
        if not (target.is_dir() if folder else target.is_file()):
            wanted = "folder" if folder else "regular file"
            raise InputError(f"Cannot write {target}: it exists and is not a {wanted}.")
        if not os.access(target, os.W_OK):
            raise InputError(f"Cannot write {target}: it is read-only.")


def _matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    # Plain names are looked up too, because glob minds case where the file system may not.
    found = {path for pattern in patterns for path in (folder / pattern, *folder.glob(pattern))}
    return sorted(path for path in found if os.path.lexists(path) and not path.is_dir())


def _move(staged: Path, target: Path) -> None:
    missing = [parent for parent in target.parents if not parent.exists()]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        staged.replace(target)
    except BaseException:
        for parent in missing:
            with suppress(OSError):
                parent.rmdir()
        raise


def _exchange(staged: Path, target: Path, stale: Iterable[str], backup: Path) -> None:
    """Move the old files aside and the new ones in; undo both if either is interrupted."""
    names = [file.name for file in staged.iterdir()]
    for name in names:
        _check_kind(target / name, folder=False)
    backup.mkdir()
    try:
        for file in _matching(target, [*stale, *names]):
            with suppress(FileNotFoundError):  # found under two spellings
                file.replace(backup / file.name)
        for name in names:
            (staged / name).replace(target / name)
    except BaseException:
        for name in names:
            if not (staged / name).exists():
                (target / name).unlink()
        for file in backup.iterdir():
            file.replace(target / file.name)
        raise
