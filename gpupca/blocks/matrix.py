"""A source seen through a transform: what preprocessing and the solvers work on."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, Csr, to_host
from gpupca.backend.cpu import Cpu
from gpupca.blocks.memory import DenseSource
from gpupca.blocks.moments import Moments, add_moments
from gpupca.blocks.passes import Outcome, Pass, Runner, Sums, Transform, View
from gpupca.blocks.regroup import transpose
from gpupca.blocks.source import Source
from gpupca.blocks.spans import CACHE_SHARE, plan_spans


class NotFiniteError(ValueError):
    """A pass met NaN or Inf. Whoever knows the names finds out where."""


@dataclass(frozen=True)
class Matrix:
    runner: Runner
    shape: tuple[int, int]
    dtype: np.dtype  # of the transformed blocks
    view: View = field(default_factory=View)
    rearranges: bool = False  # the transform does more than cast
    log: list[str] = field(default_factory=list)  # the labels of the whole passes made so far

    @classmethod
    def of(cls, runner: Runner, log: list[str] | None = None) -> "Matrix":
        """The source's own values, as floats."""
        source = runner.source
        matrix = cls(runner, source.shape, source.dtype, log=[] if log is None else log)
        return matrix.seen_as(np.float32 if is_narrow(source.dtype) else np.float64)

    @property
    def backend(self) -> Backend:
        return self.runner.backend

    def seen_as(
        self,
        dtype: DTypeLike,
        transform: Transform | None = None,
        n_columns: int | None = None,
        keep: bool = False,
    ) -> "Matrix":
        """The source's blocks through `transform`, then as `dtype`. With `keep`, they are cached."""
        shape = (self.shape[0], self.runner.source.shape[1] if n_columns is None else n_columns)
        view = View(_Cast(transform, np.dtype(dtype)), keep)
        return replace(self, shape=shape, dtype=np.dtype(dtype), view=view, rearranges=transform is not None)

    def widened(self) -> "Matrix":
        """The same matrix without rounding to float32."""
        assert isinstance(self.view.transform, _Cast)
        return self.seen_as(np.float64, self.view.transform.inner, self.shape[1], self.view.keep)

    def run(self, label: str, function: Callable[..., Any], **arguments: Any) -> Outcome:
        """One pass; see `Pass` for what `function` is given."""
        return self.run_pass(Pass(label, function, arguments))

    def run_pass(self, task: Pass) -> Outcome:
        if not task.first_block_only:
            self.log.append(task.label)
        return self.runner.run(self.view, task)

    def moments(self) -> Moments:
        return self.finite_moments(self.run("Measuring genes", add_moments))

    def finite_moments(self, outcome: Outcome) -> Moments:
        moments = outcome.sums["moments"].on_host(self.backend)
        if not np.isfinite(moments.squares).all():
            raise NotFiniteError
        return moments

    def then(self, transform: Transform, *, keep: bool) -> "Matrix":
        """This matrix's blocks through a further transform, for passes only."""
        return replace(self, view=View(transform, keep, self.view))

    def transposes_freely(self, reserved: int = 0) -> bool:
        """Whether its columns can be read without regrouping on the host, beside `reserved` bytes."""
        return self._fits_gpu(reserved) or (
            not self.rearranges and self.runner.source.transposed() is not None
        )

    def transposed(self, *, dense: bool, reserved: int) -> "Matrix":
        """Columns as rows, on a runner of its own, which the caller closes."""
        profile = self.backend.profile
        flipped = None if self.rearranges else self.runner.source.transposed()
        if self._fits_gpu(reserved) and (flipped is None or flipped.gpu is None):
            self.runner.reserve(reserved := reserved + self._dense_bytes)
            whole = self.run_pass(Pass("Transposing", _dense_rows, last=True, rows_stay=True)).rows
            flipped = DenseSource(whole.T, self.backend.gpu)
        elif flipped is None:
            self.runner.close()
            flipped = transpose(_Transformed(self), memory=profile.host_memory, threads=profile.threads)
        self.runner.close()
        runner = self.runner.sibling(flipped, dense=dense)
        runner.reserve(reserved)
        return Matrix.of(runner, self.log).seen_as(self.dtype, keep=True)

    @property
    def _dense_bytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.dtype.itemsize

    def _fits_gpu(self, reserved: int) -> bool:
        room = self.backend.profile.memory * CACHE_SHARE
        return self.backend.gpu is not None and self._dense_bytes + reserved <= room


def _dense_rows(backend: Backend, block: Block, sums: Sums) -> Array:
    return backend.dense(block, block.dtype)


def is_narrow(dtype: np.dtype) -> bool:
    """Whether float32 holds every value of that type."""
    return np.can_cast(dtype, np.float32)


@dataclass(frozen=True)
class _Cast:
    inner: Transform | None
    dtype: np.dtype

    def __call__(self, backend: Backend, block: Block, rows: slice) -> Block:
        if self.inner is not None:
            block = self.inner(backend, backend.as_float(block), rows)
        return backend.cast(block, self.dtype)


class _Transformed(Source):
    """A matrix's transformed blocks as a host source, for regrouping."""

    def __init__(self, matrix: Matrix) -> None:
        self.source, self.shape, self.dtype = matrix.runner.source, matrix.shape, matrix.dtype
        self.alignment, self.in_memory = self.source.alignment, self.source.in_memory
        self.transform, self.backend, self._turn = matrix.view.transform, matrix.backend, threading.Lock()
        self.nnz = self.source.nnz if isinstance(self.read(0, 1), Csr) else None

    def read(self, start: int, stop: int) -> Block:
        backend, transform = self.backend, self.transform
        assert transform is not None
        if isinstance(backend, Cpu):
            return transform(backend, self.source.read_on_host(start, stop), slice(start, stop))
        # The ranges are larger than a GPU's blocks, and its budget is for one block at a time.
        parts: list[Block] = []
        for span in plan_spans(self.source, backend.profile, (start, stop), dense=True):
            block = self.source.read(*span)
            with self._turn, backend.activate():
                block = transform(backend, backend.upload(block), slice(*span))
                parts.append(to_host(block) if isinstance(block, Csr) else backend.to_host(block))
        if isinstance(parts[0], Csr):
            return Csr.from_scipy(sparse.vstack([part.to_scipy() for part in parts], format="csr"))
        return np.concatenate(parts)

    def row_offsets(self) -> np.ndarray | None:
        return self.source.row_offsets() if self.nnz is not None else None
