"""What planning needs to know of a device, which may be on another machine."""

from dataclasses import dataclass

import numpy as np

from gpupca.backend.rates import Rates

HALF, SINGLE, DOUBLE = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)


@dataclass(frozen=True)
class Profile:
    kind: str  # "cpu" or "gpu"
    hardware: str
    rates: Rates
    precisions: tuple[np.dtype, ...]  # those worth using for products, quickest first; the last is float64
    threads: int
    compute_threads: int  # how many blocks it works on at once
    memory: int  # the budget on the device
    host_memory: int  # the budget for reading
    block_values: int  # the most stored values in a block that is read from the host
    block_entries: int | None = None  # the most rows x columns, if the device makes sparse blocks dense
