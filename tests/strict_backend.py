"""A backend on array-api-strict's second device, where mixing host and device arrays raises.

It takes the generic paths that a GPU takes, with all blocks dense. It does not stand in for CuPy.
"""

from dataclasses import replace

import numpy as np
import pytest

from gpupca.backend.arrays import Csr
from gpupca.backend.base import Backend
from gpupca.backend.block import to_host
from gpupca.backend.cpu import Cpu

xp = pytest.importorskip("array_api_strict")


class Strict(Backend):
    xp, device = xp, xp.Device("device1")

    def __init__(self, resources):
        cpu = Cpu(resources).profile
        self.profile = replace(
            cpu, compute_threads=1, block_entries=2**20, rates=replace(cpu.rates, sparse=None, pair=None)
        )

    def asarray(self, array, dtype=None):
        half = isinstance(array, np.ndarray) and array.dtype == np.float16  # which the standard lacks
        return super().asarray(array.astype(np.float32) if half else array, dtype)

    def upload(self, block):
        block = to_host(block)
        return self.asarray(block.to_scipy().toarray() if isinstance(block, Csr) else block)

    def to_host(self, array):
        assert array.device == self.device
        return np.array(array.to_device(xp.Device("CPU_DEVICE")))

    def host_dtype(self, array):
        return self.to_host(array[:1, ...]).dtype

    def densify(self, block, dtype):
        return self.asarray(block.moved(self.to_host).to_scipy().toarray(), dtype)

    def convert(self, block, dtype, shift=None, scale=None, *, by_row=False):
        dense = self.dense(block, np.float64)
        if shift is not None:
            dense = dense - (shift[:, None] if by_row else shift)
        if scale is not None:
            dense = dense * (scale[:, None] if by_row else scale)
        return self.cast(dense, dtype)

    def by_row(self, block, per_row):
        return per_row[:, None]
