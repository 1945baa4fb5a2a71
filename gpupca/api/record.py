"""The record of a `qc` run in its report: what was asked for and said, without this machine's folders."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path, PurePath

from gpupca.api.outputs import input_paths
from gpupca.io.names import checked_patterns
from gpupca.messages import listing
from gpupca.pipeline.options import InputOptions

_PATH_FLAGS = ("-o", "--output")  # their folder may not exist yet
_ADDRESS, _ADDRESS_FLAG = "client", "--scheduler"  # a scheduler's address names a machine
_FOLDERS = re.compile(r"(?<![\w./:])(?:~|\.\.?)?/(?:[^\s/'\"]+/)+")


def given_keywords(keywords: Mapping[str, object], defaults: Mapping[str, object]) -> list[str]:
    return [name for name, value in keywords.items() if _shown(value) != _shown(defaults[name])]


def reading_steps(data: object, options: InputOptions) -> list[str]:
    """Sentences for the methods on which values were read."""
    steps = []
    if options.layer is not None:
        steps.append(f"Values were read from “{options.layer}”.")
    if len(paths := input_paths(data)) > 1:
        steps.append(f"{len(paths):,} inputs were joined on the genes that they share.")
    if patterns := checked_patterns(options.samples):
        steps.append(
            f"Only the samples that match {listing((f'“{text}”' for text in patterns), 20)} were read."
        )
    return steps


def python_call(
    data: object,
    keywords: Mapping[str, object],
    defaults: Mapping[str, object],
    *,
    hide_excluded: bool = False,
) -> str:
    """The call of `gpupca.qc`, with the keywords that differ from their defaults.

    `hide_excluded` is for a run whose subjects were numbered, and may have been excluded by their names.
    """
    hidden = {_ADDRESS: "<cluster>"} | ({"exclude": "<names>"} if hide_excluded else {})
    given = given_keywords(keywords, defaults)
    texts = [f"{name}={hidden.get(name) or _shown(keywords[name])}" for name in given]
    return f"gpupca.qc({', '.join([_shown(data), *texts])})"


def shell_command(command: str, *, hide_excluded: bool = False) -> str:
    """The command, with each file and folder by its own name alone."""
    words, flag = [], ""
    for word in shlex.split(command):
        joined = re.match(r"--[\w-]+=|-o(?=.)", word)
        start = joined[0] if joined else ""
        flag, value = start.rstrip("=") or flag, word[len(start) :]
        if flag == _ADDRESS_FLAG:
            value = "CLUSTER"
        elif flag == "--exclude" and hide_excluded:
            value = "NAME"
        elif flag in _PATH_FLAGS or input_paths(value):
            value = _name(value)
        words.append(start + value)
        flag = "" if joined else word
    return shlex.join(words)


def without_folders(notes: Iterable[str], files: Iterable[Path]) -> tuple[str, ...]:
    """The notes, with each file by its own name. A folder's name may hold spaces, so those read are known."""
    parents = {file.parent for file in files}
    spellings = {f"{text}{os.sep}" for folder in parents for text in (folder, os.path.relpath(folder))}
    known = "|".join(map(re.escape, sorted(spellings - {f"{os.sep}{os.sep}"}, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w./])(?:{known})" if known else "$^")
    return tuple(_FOLDERS.sub("", pattern.sub("", note)) for note in notes)


def _shown(value: object) -> str:
    if isinstance(value, PathLike) or (isinstance(value, str) and input_paths(value)):
        return repr(_name(os.fspath(value)))
    if isinstance(value, list | tuple) and len(value) <= 10:
        return f"[{', '.join(map(_shown, value))}]"
    return repr(value) if isinstance(value, str | int | float | None) else f"<{type(value).__name__}>"


def _name(path: str) -> str:
    return PurePath(path).name or path
