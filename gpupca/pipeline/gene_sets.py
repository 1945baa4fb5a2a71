"""Matching gene sets to the input, and the pass that relates every expressed gene to the components."""

from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block
from gpupca.blocks.passes import Matrix, Pass, Sums, add_moments
from gpupca.decomposition import labels_of
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.io.genes.lists import GeneSets, read_gmt
from gpupca.io.genes.names import find_genes
from gpupca.messages import listing, say
from gpupca.pipeline.prepare import Measured, Prepared
from gpupca.quality.gene_sets import FEWEST_GENES, GeneProfiles, GeneSetScores, score_sets

_COMPONENTS, _GROUPS = 5, 128
_FEWEST_SAMPLES = 4
_ROUNDING = 1e-6
_EXPRESSED_COUNT, _EXPRESSED_OTHERWISE = 1.0, 0.01  # mean values


def load_gene_sets(given: object, dataset: Dataset) -> GeneSets:
    """Read a GMT file, and make sure that it names the dataset's genes."""
    if not isinstance(given, str | PathLike):
        raise InputError(f"gene_sets should be the path of a GMT file, and is a {type(given).__name__}")
    path = Path(given).expanduser()
    sets = read_gmt(path)
    if not (np.diff(_members(sets, dataset.genes).indptr) >= FEWEST_GENES).any():
        raise InputError(
            f"No set of {path} has {FEWEST_GENES} genes of {dataset.name}. "
            f"It names {listing(sets.genes, 3)}, and the input names {listing(labels_of(dataset.genes), 3)}. "
            "If those are ids, annotation (--annotation) gives them symbols"
        )
    return sets


def score_gene_sets(sets: GeneSets, prepared: Prepared, scores: np.ndarray) -> GeneSetScores | None:
    """Test the sets against the leading components, over all expressed genes. None if samples are too few."""
    measured = prepared.measured
    if len(scores) < _FEWEST_SAMPLES:
        say(f"Gene sets were not tested, because that takes at least {_FEWEST_SAMPLES} samples.")
        return None
    expressed = _expressed(measured)
    preparation = prepared.preparation.normalizing(None).selecting(expressed)
    genes, raw = measured.dataset.genes.iloc[expressed], measured.raw
    with ExitStack() as stack:
        if preparation.fills_zeros and raw.runner.source.nnz is not None:
            # The fit's blocks were cut for fewer dense genes.
            runner = stack.enter_context(closing(raw.runner.sibling(raw.runner.source, dense=1)))
            raw = Matrix.of(runner, raw.log)
        matrix, seed = preparation.of(raw, np.float64), measured.recipe.options.seed
        scored, profiles = _profiles(matrix, scores[:, :_COMPONENTS], labels_of(genes), seed)
    return score_sets(sets.source, sets.names, _members(sets, genes[scored]), profiles)


def _members(sets: GeneSets, genes: pd.DataFrame) -> sparse.csr_array:
    """Sets x genes. Human sets are often used on mouse symbols, so case may differ."""
    return (sets.members @ find_genes(sets.genes, genes, any_case=True)).sign()


def _expressed(measured: Measured) -> np.ndarray:
    """Their positions. Logged values do not show which genes are silent, so all of those count."""
    counts, recipe = measured.counts, measured.recipe
    if counts is None or recipe.normalization is None:
        return np.arange(measured.raw.shape[1])
    bulk_counts = recipe.held == "counts" and recipe.inspection is not None and not recipe.inspection.cells
    means = counts.fractions.mean * counts.totals.mean()
    return np.flatnonzero(
        means >= min(_EXPRESSED_COUNT if bulk_counts else _EXPRESSED_OTHERWISE, means.mean())
    )


def _profiles(
    matrix: Matrix, scores: np.ndarray, labels: pd.Index, seed: int
) -> tuple[np.ndarray, GeneProfiles]:
    """Which genes are scored, and their profiles."""
    n_groups = min(len(scores), _GROUPS)
    groups = (np.random.default_rng(seed).permutation(len(scores)) % n_groups).astype(np.int32)
    scores = scores - scores.mean(axis=0, dtype=np.float64)
    norms = np.linalg.norm(scores, axis=0)
    scores /= np.where(norms > _ROUNDING * norms.max(), norms, np.inf)  # a component past the rank is empty
    per_row, scratch = {"scores": scores, "groups": groups}, 16 * n_groups * matrix.shape[1]
    task = Pass(
        "Scoring gene sets", _add_profiles, {"n_groups": n_groups}, per_row, scratch=scratch, last=True
    )
    outcome = matrix.run_pass(task)
    moments, sizes = matrix.finite_moments(outcome), np.bincount(groups)
    # A gene counts once, by its brightest probe.
    by_level = np.argsort(-moments.mean, kind="stable")
    scored = moments.variance > (_ROUNDING * moments.mean) ** 2
    scored[by_level[labels[by_level].duplicated()]] = False
    products, sums = (matrix.backend.to_host(outcome.sums[name]) for name in ("products", "groups"))
    lengths = np.sqrt(moments.squares[scored])[:, None]
    genes = (sums.T - np.outer(moments.mean, sizes))[scored] / lengths / np.sqrt(sizes)
    components = np.array([np.bincount(groups, column) for column in scores.T]) / np.sqrt(sizes)
    return scored, GeneProfiles(labels.to_numpy()[scored], products[scored] / lengths, genes, components)


def _add_profiles(
    backend: Backend, block: Block, sums: Sums, n_groups: int, scores: Array, groups: Array
) -> None:
    add_moments(backend, block, sums)
    if "groups" not in sums:
        sums["groups"] = backend.zeros(n_groups, block.shape[1])
    backend.add_by_group(sums["groups"], block, groups)
    sums.add("products", backend.product(backend.for_products(block, np.float64), scores, transposed=True))
