"""The rows that a pass gives."""

import threading
from typing import Any

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array
from gpupca.blocks.spans import Span


class RowOutput:
    """A pass's rows, written in place so that the scores never exist twice."""

    def __init__(self, backend: Backend, n_rows: int, on_device: bool) -> None:
        self.backend, self.n_rows, self.on_device = backend, n_rows, on_device
        self.rows: Any = None
        self._lock = threading.Lock()

    def put(self, span: Span, rows: Array) -> None:
        backend, own = self.backend, slice(*span)
        with self._lock:
            if self.rows is None:
                xp = backend.xp if self.on_device else np
                self.rows = xp.empty((self.n_rows, *rows.shape[1:]), dtype=backend.host_dtype(rows))
        if self.on_device:
            self.rows[own] = rows
        else:
            backend.download(rows, self.rows[own])

    def close(self) -> None:
        self.backend.finish_downloads()
