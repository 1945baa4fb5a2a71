"""A source seen through a transform: what preprocessing and the solvers work on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend.base import Backend
from gpupca.backend.block import Block
from gpupca.blocks.moments import Moments, add_moments
from gpupca.blocks.passes import Pass, PassResult, Runner, Transform, View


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

    def followed_by(self, dtype: DTypeLike, transform: Transform) -> "Matrix":
        """This matrix's blocks through `transform`, then as `dtype`. Only those before it are cached."""
        view = View(_Cast(transform, np.dtype(dtype)), base=self.view)
        return replace(self, dtype=np.dtype(dtype), view=view, rearranges=True)

    def widened(self) -> "Matrix":
        """The same matrix without rounding to float32."""
        assert isinstance(self.view.transform, _Cast)
        view = View(_Cast(self.view.transform.inner, np.dtype(np.float64)), self.view.keep, self.view.base)
        return replace(self, dtype=np.dtype(np.float64), view=view)

    def run(self, label: str, function: Callable[..., Any], **arguments: Any) -> PassResult:
        """One pass; see `Pass` for what `function` is given."""
        return self.run_pass(Pass(label, function, arguments))

    def run_pass(self, task: Pass) -> PassResult:
        if not task.first_block_only:
            self.log.append(task.label)
        return self.runner.run(self.view, task)

    def moments(self) -> Moments:
        return self.finite_moments(self.run("Measuring genes", add_moments))

    def finite_moments(self, outcome: PassResult) -> Moments:
        moments = outcome.sums["moments"].on_host(self.backend)
        if not np.isfinite(moments.squares).all():
            raise NotFiniteError
        return moments

    def then(self, transform: Transform, *, keep: bool) -> "Matrix":
        """This matrix's blocks through a further transform, for passes only."""
        return replace(self, view=View(transform, keep, self.view))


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
