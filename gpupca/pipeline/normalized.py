"""The normalised matrix itself, as blocks of samples or of genes. It is never held whole unless asked."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gpupca.backend.arrays import Block, Csr
from gpupca.backend.base import Profile
from gpupca.backend.block import stack_rows, values_of
from gpupca.backend.cpu import Cpu
from gpupca.backend.limits import format_size, job_memory
from gpupca.blocks.passes import Matrix, NotFiniteError, RowRange, plan_row_ranges
from gpupca.blocks.sources import Source
from gpupca.blocks.transpose import Transformed, transpose
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.pipeline.defaults import Recipe
from gpupca.pipeline.job import Job, on_finite_values, start_job
from gpupca.pipeline.missing_values import locating_non_finite
from gpupca.pipeline.options import Options
from gpupca.pipeline.prepare import corrected, measure, prepare
from gpupca.progress import progress
from gpupca.threads import ordered_map

_MOST_VALUES = 2**20  # in a block of genes
_BYTES_PER_VALUE = 256  # as a number and as text, in all the blocks that a thread has under way


class _NormalizedSource(Source):
    """Normalises what it reads, a block at a time, since the input may be far wider than the result."""

    def __init__(self, matrix: Matrix, host: Profile) -> None:
        self._blocks = Transformed(matrix)
        raw = matrix.runner.source
        self.shape = matrix.shape
        self.dtype = matrix.dtype
        self.nnz = self._blocks.nnz
        self.alignment = raw.alignment
        dense_fraction = matrix.shape[1] / raw.shape[1] if self.nnz is None else 0.0
        self.row_ranges = plan_row_ranges(raw, host, dense=dense_fraction)

    def read(self, start: int, stop: int) -> Block:
        row_ranges = [
            (max(low, start), min(high, stop)) for low, high in self.row_ranges if low < stop and high > start
        ]
        with np.errstate(all="ignore"):
            blocks = [self._blocks.read(*row_range) for row_range in row_ranges]
        if not all(np.isfinite(values_of(block)).all() for block in blocks):
            raise NotFiniteError
        return blocks[0] if len(blocks) == 1 else stack_rows(blocks)

    def row_offsets(self) -> np.ndarray | None:
        return self._blocks.row_offsets()


@dataclass(frozen=True, eq=False)
class Normalized:
    """A normalised matrix that is computed as it is read, with its tables and the limits for reading it."""

    matrix: _NormalizedSource
    samples: pd.DataFrame
    genes: pd.DataFrame
    notes: dict[str, Any]  # for an AnnData's `uns`
    memory: int
    threads: int

    def sample_blocks(self) -> Iterator[Block]:
        """Yield the samples in order, as dense or sparse blocks (n_rows, n_genes)."""
        return self._blocks(self.matrix, self.matrix.row_ranges)

    def gene_blocks(self) -> Iterator[np.ndarray]:
        """Yield the genes in order, as dense blocks (n_block_genes, n_samples).

        A large matrix is transposed through a temporary file.
        """
        by_gene = transpose(self.matrix, memory=self.memory // 2, threads=self.threads)
        n_genes, n_samples = by_gene.shape
        step = max(1, min(_MOST_VALUES, self.memory // (_BYTES_PER_VALUE * self.threads)) // n_samples)
        for block in self._blocks(by_gene, list(pairwise([*range(0, n_genes, step), n_genes]))):
            yield block.to_scipy().toarray() if isinstance(block, Csr) else block

    def whole(self) -> np.ndarray | sparse.csr_matrix:
        """Collect the matrix (n_samples, n_genes), or raise InputError if memory cannot hold it."""
        matrix = self.matrix
        bytes_per_value = matrix.dtype.itemsize
        if matrix.nnz is not None:
            # Each value has an index, and the blocks are held twice while they are joined.
            bytes_per_value = 2 * (bytes_per_value + 4)
        size = matrix.n_stored * bytes_per_value
        if size > 0.8 * job_memory():
            raise InputError(
                f"The normalised matrix needs {format_size(size)} of memory, and this job has "
                f"{format_size(job_memory())}. Give an output file, which is written in parts"
            )
        if matrix.nnz is not None:
            parts = [block.to_scipy() for block in self.sample_blocks() if isinstance(block, Csr)]
            return sparse.csr_matrix(sparse.vstack(parts, format="csr"))
        dense = np.empty(matrix.shape, matrix.dtype)
        start = 0
        for block in self.sample_blocks():
            stop = start + block.shape[0]
            dense[start:stop] = block
            start = stop
        return dense

    def _blocks(self, source: Source, row_ranges: list[RowRange]) -> Iterator[Block]:
        blocks = ordered_map(lambda row_range: source.read(*row_range), row_ranges, self.threads)
        with progress("Writing", len(row_ranges)) as advance, closing(blocks):
            for block in blocks:
                yield block
                advance(1)


@contextmanager
def normalized(dataset: Dataset, options: Options) -> Iterator[Normalized]:
    """Run the stages of `fit` short of solving. All genes are kept unless the options choose some."""
    unasked = options.normalize == "auto"

    def stages(job: Job) -> Job:
        job = measure(job)
        if unasked and job.recipe.normalization is None:
            job.raw.moments()  # or a missing value would be met only while writing
        return corrected(prepare(job))

    with start_job(dataset, options, automatic=False, will_solve=False) as started:
        job = on_finite_values(stages, started, unasked=unasked)
        columns = job.preparation.columns
        resources = options.resources
        job.engine.close()  # the blocks being written need the cache's memory
        with locating_non_finite(job.recipe.values_in_use(job.dataset), job.engine):
            yield Normalized(
                matrix=_NormalizedSource(job.matrix, Cpu(resources).profile),
                samples=job.dataset.samples,
                genes=job.dataset.genes if columns is None else job.dataset.genes.iloc[columns],
                notes=_notes(job.recipe),
                memory=resources.memory_budget(),
                threads=resources.thread_count(),
            )


def _notes(recipe: Recipe) -> dict[str, Any]:
    """The entries of `uns` that record how the values were normalised."""
    settings = {"normalize": recipe.normalize, "regress_out": ", ".join(recipe.options.regress_out)}
    notes: dict[str, Any] = {"gpupca_normalize": settings}
    method = recipe.normalization
    if method and method.is_log1p and method.log_base and not recipe.options.regress_out:
        notes["log1p"] = {} if method.log_base == math.e else {"base": int(method.log_base)}  # as scanpy does
    return notes
