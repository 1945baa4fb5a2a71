"""Tasks and data that prefer a worker, and that are released together."""

import uuid
from collections.abc import Callable
from typing import Any

from gpupca.blocks.cluster.tasks import ResubmitError


class Futures:
    """The futures of one pass. Closing releases them, even while a traceback still refers to them."""

    def __init__(self, client: Any) -> None:
        self.client, self.keys, self._held = client, list[str](), list[Any]()

    def submit(self, worker: str | None, function: Callable[..., Any], *args: Any, keep: bool = False) -> Any:
        """Run it on `worker`, or wherever Dask chooses if that one is lost, paused or None."""
        self.keys.append(key := f"gpupca_{function.__name__}-{uuid.uuid4().hex}")
        future = self.client.submit(
            function, *args, key=key, workers=worker, allow_other_workers=bool(worker)
        )
        if not keep:
            self._held.append(future)
        return future

    def scatter(self, worker: str | None, value: Any, key: str | None = None) -> Any:
        """Send a value that may be large. The scheduler would keep a task's arguments."""
        key = key or f"gpupca_data-{uuid.uuid4().hex}"
        try:
            self._held.append(self.client.scatter({key: value}, workers=worker and [worker])[key])
        except (OSError, KeyError) as error:  # the worker has just left or paused
            raise ResubmitError from error
        return self._held[-1]

    def close(self) -> None:
        while self._held:
            self._held.pop().release()
