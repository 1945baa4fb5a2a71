"""Samples' names: those that files give them, and the patterns by which the caller chooses some."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import translate
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from gpupca.blocks.sources import Rows
from gpupca.errors import InputError
from gpupca.io.dataset import INPUT_NAME, Dataset
from gpupca.messages import listing, say

_EXTENSIONS = (
    "gz|bz2|xz|zip|txt|tsv|csv|tab|out|xlsx|gct|gctx|sf|h5|h5ad|loom|zarr|mtx|bam|sam|cram|cel|fastq|fq"
    "|sorted|sortedByCoord|markdup|dedup|genes|isoforms|results"
)
# What programs call every sample's output.
_STOCK_NAMES = (
    "ReadsPerGene|Aligned|accepted_hits|quant|abundance|htseq|(feature)?counts?|outs"
    "|(filtered|raw)_(feature|gene)_bc_matri(x|ces)(_h5)?|matrix"
)
_ENDING = re.compile(rf"(\.({_EXTENSIONS})|(^|[._-])({_STOCK_NAMES})|[._-]?(ReadsPerGene|Aligned))+$", re.I)


def _parts(path: str) -> list[str]:
    """Gives the path's folders and file name, without extensions and stock names.

    It splits on either kind of slash, because a table may come from another system.
    """
    stems = [_ENDING.sub("", part) for part in re.split(r"[/\\]", path)]
    return [stem for stem in stems if stem.strip(".")] or [path]


def without_extensions(path: str) -> str:
    """Gives the last part of the path that is more than extensions and a program's stock name."""
    return _parts(path)[-1]


def sample_name(path: str | PathLike[str]) -> str:
    """The file's name without extensions, or its folder's if that leaves nothing, as of `quant.sf`."""
    return without_extensions(str(Path(path).absolute()))


def distinct_names(paths: Sequence[str]) -> list[str]:
    """Short names that differ as the paths do: files' names, else folders', else both, else the paths."""
    parts = [_parts(path) for path in paths]
    depths = range(1, max(map(len, parts)) + 1)
    choices = [[part[-depth:][0] for part in parts] for depth in depths]
    choices += [["_".join(part[-depth:]) for part in parts] for depth in depths]
    return next((names for names in choices if len(set(names)) == len(names)), list(paths))


def one_or_several(given: object) -> list[object]:
    """The items of an option that takes a name or several of them; none for None."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def checked_patterns(samples: object) -> tuple[str, ...] | None:
    """Gives the option `samples` as strings, or None if it is empty. Other types are refused."""
    given = one_or_several(samples)
    for pattern in given:
        if isinstance(pattern, bool) or not isinstance(pattern, str | int | np.integer):
            raise InputError(f"`samples` should be names or patterns such as 'WT_*', not {pattern!r}")
    return tuple(map(str, given)) or None


def matching(names: pd.Index, patterns: Sequence[str] | None) -> np.ndarray:
    """Gives a mask (n_names,) of the names that are among `patterns`, or fit one as a file name would."""
    if patterns is None:
        return np.zeros(len(names), bool)
    names = names.astype(str)
    mask = names.isin(patterns)
    # A name may hold brackets, so what is a name is not also a pattern.
    if wild := [translate(pattern) for pattern in patterns if is_wild(pattern) and pattern not in names]:
        fits = re.compile("|".join(wild)).match
        mask |= np.array([fits(name) is not None for name in names], bool)
    return mask


def is_wild(pattern: str) -> bool:
    """Whether the pattern holds a wildcard of the shell."""
    return any(character in pattern for character in "*?[")


def with_chosen_samples(dataset: Dataset, patterns: Sequence[str]) -> Dataset:
    """Gives the dataset with only the samples that match `patterns`, each of which must match some.

    Samples go by their names, or by those that they had in the input.
    """
    samples = dataset.samples
    input_names = [pd.Index(samples[INPUT_NAME])] if INPUT_NAME in samples else []
    names = samples.index.append(input_names).astype(str)
    unmatched = [
        pattern
        for pattern in patterns
        if pattern not in names and not (is_wild(pattern) and matching(names, [pattern]).any())
    ]
    if unmatched:
        raise InputError(
            f"`samples`: nothing in {dataset.name} matches {listing(map(repr, unmatched))}. "
            f"The samples read are {listing(samples.index)}"
        )
    chosen = np.logical_or.reduce(matching(names, patterns).reshape(1 + len(input_names), -1))
    if chosen.all():
        return dataset
    say(f"Kept the {chosen.sum():,} of {len(chosen):,} samples that `samples` names.")
    return replace(dataset, matrix=Rows(dataset.matrix, chosen), samples=samples[chosen])
