"""The callers' keywords, checked once."""

import math
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpupca import choices
from gpupca.backend.limits import Resources, parse_size
from gpupca.errors import InputError
from gpupca.io.dataset import ReadOptions, storable_title
from gpupca.io.names import checked_patterns, one_or_several
from gpupca.pipeline.privacy import Privacy
from gpupca.preprocess.normalize import check_target_sum

_CHOICES = {
    "normalize": (None, *choices.NORMALIZATIONS),
    "gene_selection": choices.GENE_SELECTIONS,
    "missing": (None, *choices.MISSING_RULES),
    "orientation": choices.ORIENTATIONS,
    "solver": choices.SOLVERS,
    "precision": choices.PRECISIONS,
}
_LEAST_INTEGERS = {"n_comps": 1, "top_genes": 1, "threads": 1, "workers": 1, "seed": 0}


@dataclass(frozen=True, eq=False, kw_only=True)
class InputOptions:
    """What to read and where to compute: the keywords that fitting and projecting share."""

    layer: str | None = None
    sample_sheet: Any = None
    orientation: Any = "auto"
    samples: str | Sequence[str] | None = None
    cells: bool | None = None
    annotation: Any = None
    exclude: Any = None
    min_counts: float | None = None
    pseudobulk: Any = ()  # given as a name, several or None, and becomes a tuple
    missing: str | None = None  # new samples get the model's
    device: str = "auto"
    threads: int | None = None
    memory: str | int | None = None
    gpu_memory: str | int | None = None
    client: Any = None
    workers: int | None = None
    gpus: str | int | None = None
    # `qc` sets these two, and no caller. `exclude` may name a level of the column `subject`.
    privacy: Privacy | None = None
    subject: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "pseudobulk", named_columns("pseudobulk", self.pseudobulk))
        for name, value in vars(self).items():
            if name in _CHOICES and not (isinstance(value, str | None) and value in _CHOICES[name]):
                allowed = ", ".join(f"'{choice}'" for choice in _CHOICES[name] if choice)
                raise InputError(f"{name} should be one of {allowed}, not {value!r}")
            if value is None:
                continue
            if name in ("cells", "scale"):
                check_switch(name, value)
            if name in _LEAST_INTEGERS and not (
                _is_number(value, Integral) and value >= _LEAST_INTEGERS[name]
            ):
                raise InputError(
                    f"{name} should be a whole number from {_LEAST_INTEGERS[name]}, not {value!r}"
                )
            if name in ("target_sum", "max_value") and not (_is_number(value, Real) and 0 < value < math.inf):
                raise InputError(f"{name} should be a number above 0, not {value!r}")
            if name == "min_counts" and not (_is_number(value, Real) and value >= 0):
                raise InputError(f"min_counts should be a number from 0, not {value!r}")

    @property
    def on_cluster(self) -> bool:
        """Whether the job runs on a Dask cluster, be it given or started for the job."""
        return any(option is not None for option in (self.client, self.workers, self.gpus))

    @property
    def resources(self) -> Resources:
        """The device and the limits that were asked for, with sizes in bytes."""
        return Resources(
            device=self.device,
            threads=self.threads,
            memory=parse_size(self.memory, "memory"),
            gpu_memory=parse_size(self.gpu_memory, "gpu_memory"),
        )

    def reading(self, *, orient_frames: bool) -> ReadOptions:
        """The options for the readers. With `orient_frames`, a data frame may have its genes in rows."""
        return ReadOptions(
            layer=self.layer,
            sample_sheet=self.sample_sheet,
            orientation=self.orientation,
            orient_frames=orient_frames,
            memory=self.resources.memory_budget(),
            threads=self.resources.thread_count(),
            samples=checked_patterns(self.samples),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Options(InputOptions):
    """The keywords of a fit: what to read and where to run, and how to prepare the values and solve."""

    n_comps: int | None = None
    genes: Any = None
    exclude_genes: Any = None
    normalize: str | None = None
    target_sum: float | None = None
    top_genes: int | None = None
    gene_selection: str = "auto"
    batch_key: str | None = None
    # Each of these four is given as a name, several or None, and becomes a tuple.
    regress_out: Any = ()
    preserve: Any = ()
    categorical: Any = ()
    numeric: Any = ()
    center: bool = True
    scale: bool = False
    max_value: float | None = None
    solver: str = "auto"
    precision: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("regress_out", "preserve", "categorical", "numeric"):
            object.__setattr__(self, name, named_columns(name, getattr(self, name)))
        object.__setattr__(self, "batch_key", named_column("batch_key", self.batch_key))
        check_switch("center", self.center)
        if self.preserve and not self.regress_out:
            raise InputError("preserve keeps an effect while others are removed, so it needs regress_out")
        for first, second in (("regress_out", "preserve"), ("categorical", "numeric")):
            if both := [name for name in getattr(self, first) if name in getattr(self, second)]:
                raise InputError(f"{first} and {second} both name '{both[0]}'. Give it to only one")
        if self.max_value is not None and not self.scale:
            raise InputError("max_value clips scaled values, so it needs scale")
        if self.normalize != "auto":
            check_target_sum(self.target_sum, self.normalize or "none")
        if self.gene_selection != "auto" and self.top_genes is None and self.normalize != "auto":
            raise InputError(f"gene_selection '{self.gene_selection}' needs top_genes")


def named_columns(option: str, given: object) -> tuple[str, ...]:
    """The columns that an option names: none, one or several."""
    names = one_or_several(given)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{option} should name columns of the sample table, not {reprlib.repr(given)}")
    return tuple(dict.fromkeys(storable_title(str(name)) for name in names))


def named_column(option: str, given: object) -> str | None:
    """The column that an option names, if it names one."""
    if not isinstance(given, str | None):
        raise InputError(f"{option} should name one column, not {reprlib.repr(given)}")
    return None if given is None else storable_title(given)


def check_switch(name: str, value: object) -> None:
    """Raise InputError unless the value is true or false. Any text is true to Python, even "False"."""
    if not (isinstance(value, Integral | np.bool_) and value in (0, 1)):
        raise InputError(f"{name} should be True or False, not {value!r}")


def _is_number(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
