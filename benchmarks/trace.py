"""What a call asks of a GPU, pass by pass, from the trace of the software CUDA device `softcuda`."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from unittest.mock import patch

import cupy
import softcuda

import gpupca
from gpupca.backend.cuda import Cuda, kernels
from gpupca.blocks import local
from gpupca.solvers import solve

BETWEEN = "between passes"
EXACT_PASSES = ("Refining", "Scores", "Loadings")


@dataclass
class Stage:
    """A pass, or the work between two."""

    label: str
    totals: dict[str, Counter] = field(default_factory=dict)  # by the simulator's groups, and a few more
    n_blocks: int = 0

    def __getitem__(self, group: str) -> Counter:
        return self.totals.setdefault(group, Counter())


def traced(data, options: dict, *, as_if_rows: int | None = None, shrink: float = 1, free: int | None = None):
    """The result of `gpupca.pca` and its stages.

    It plans for `as_if_rows`, cuts blocks that are `shrink` times smaller, and caches as if the card had
    `free` bytes left.
    """
    stages = [Stage(BETWEEN)]

    def end_stage(next_label: str) -> None:
        for group, amounts in softcuda.mark().items():
            stages[-1][group].update(amounts)
        stages.append(Stage(next_label))

    def run(runner, view, task, *, real):
        end_stage(task.label)
        outcome = real(runner, view, task)
        stages[-1].n_blocks = len(runner._row_ranges)
        end_stage(BETWEEN)
        return outcome

    def launch(name, n_blocks, block_threads, *arguments, real, shared=0):
        # The trace counts threads, which says nothing of the memory that a looping kernel touches.
        arrays = [x for x in arguments if isinstance(x, cupy.ndarray)]
        stages[-1]["bytes of own kernels"][name] += sum(array.nbytes for array in arrays)
        stages[-1]["values"][f"{name} in shared memory" if shared else name] += arrays[0].size
        real(name, n_blocks, block_threads, *arguments, shared=shared)

    def add_product(total, left, right, *, real):
        if isinstance(right, cupy.ndarray):
            stages[-1]["own multiply-adds"]["float64"] += left.data.size * right.shape[1]
        real(total, left, right)

    def choose_plan(work, *arguments, real):
        return real(replace(work, n_rows=as_if_rows or work.n_rows), *arguments)

    def plan_row_ranges(*arguments, real, **keywords):
        return real(*arguments, **keywords | {"shrink": shrink})

    def free_memory(backend, *, real):
        return free or real(backend)

    wrappers = [
        (local.LocalRunner, "run", run),
        (kernels, "_launch_blocks", launch),
        (kernels, "add_product", add_product),
        (solve, "choose_plan", choose_plan),
        (local, "plan_row_ranges", plan_row_ranges),
        (Cuda, "free_memory", free_memory),
    ]
    with ExitStack() as stack:
        for owner, name, wrapper in wrappers:
            stack.enter_context(patch.object(owner, name, _wrapped(wrapper, getattr(owner, name))))
        softcuda.mark()
        result = gpupca.pca(data, device="gpu", **options)
        end_stage("")
    return result, stages[:-1]


def total(stages: list[Stage], group: str) -> Counter:
    return sum((stage[group] for stage in stages), Counter())


def _wrapped(wrapper, real):
    return lambda *arguments, **keywords: wrapper(*arguments, **keywords, real=real)
