"""log2(x + 1), for values that are already comparable between samples, such as FPKM and TPM."""

import math
from dataclasses import dataclass

import numpy as np

from gpupca.backend.arrays import Array, Block
from gpupca.backend.base import Backend
from gpupca.preprocess.normalize.base import Normalization


@dataclass(frozen=True, eq=False)
class Log2(Normalization):
    """Logarithms with a pseudocount of 1. Nothing is fitted."""

    name = "log2"
    log_base = 2.0
    meant_for = "abundance"
    is_log1p = True
    description = "Values were transformed as log2(x + 1)."

    def apply(self, backend: Backend, block: Block, factors: Array | None) -> Block:
        return backend.map_values(
            backend.cast(block, np.float64), lambda x: backend.xp.log1p(x) / math.log(2)
        )


METHOD = Log2
