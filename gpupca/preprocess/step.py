"""What the fitted steps share: parameters that can be cut to some genes, saved and restored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Step:
    """A step's fields are its parameters. Those not in `gene_fields` are numbers or short arrays."""

    gene_fields: ClassVar[tuple[str, ...]] = ()  # each holds a value for each gene, or None

    @classmethod
    def restored(cls, per_gene: Callable[[str], np.ndarray | None], others: Mapping[str, Any]) -> Self:
        return cls(**{name: per_gene(name) for name in cls.gene_fields}, **others)

    @property
    def gene_parameters(self) -> dict[str, np.ndarray]:
        return {name: values for name in self.gene_fields if (values := getattr(self, name)) is not None}

    @property
    def other_parameters(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self.gene_fields}

    def for_genes(self, positions: np.ndarray) -> Self:
        """The step for samples that have only these of its genes, in this order."""
        return replace(self, **{name: values[positions] for name, values in self.gene_parameters.items()})
