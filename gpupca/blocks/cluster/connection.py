"""Finding or starting the Dask cluster that the caller's options ask for."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Thread
from typing import Any

from gpupca.backend.cpu import Cpu
from gpupca.backend.gpu_start import gpu_problem
from gpupca.backend.limits import Resources, job_threads
from gpupca.blocks.cluster.workers import Workers, count_gpus
from gpupca.errors import InputError, require

_CONNECT_SECONDS = 5


@contextmanager
def connect(
    client: Any, workers: int | None, gpus: Any, resources: Resources, cpu_seconds: float = 0
) -> Iterator[Workers]:
    """Give the workers of the cluster that `client` names, or of a local one that ends with the context.

    `cpu_seconds` estimates the job on one core.
    """
    if client is not None and (workers, gpus) != (None, None):
        raise InputError(
            "client (--scheduler) names a running cluster, and workers and gpus start one. Give one of them"
        )
    resources.gpu_number()  # a misspelt device should not cost a cluster's start
    require("distributed", package="gpupca[dask]", purpose="Running on Dask")
    with ExitStack() as stack:
        n_gpus = None
        per_worker = resources
        if client is not None:
            client = _existing_client(client, stack)
        else:
            require("cryptography", package="gpupca[dask]", purpose="Starting a Dask cluster")
            from gpupca.blocks.cluster.local_cluster import local_cluster

            if gpus is not None:
                n_gpus = _gpus_to_use(gpus, workers, resources)
                per_worker = replace(per_worker, device="gpu")
            n_workers = workers or n_gpus or 1
            threads = resources.threads or max(1, job_threads() // n_workers)
            memory = resources.memory or resources.memory_budget() // n_workers
            per_worker = replace(per_worker, threads=threads, memory=memory)
            address, security = stack.enter_context(local_cluster(n_workers))
            client = _connect_client(address, stack, security=security, direct_to_workers=True)
        yield Workers(
            client, backend=Cpu(resources), asked=per_worker, most_gpus=n_gpus, cpu_seconds=cpu_seconds
        )


def _gpus_to_use(gpus: Any, workers: int | None, resources: Resources) -> int:
    """Check the `gpus` option against the others and the machine, and give it as a number."""
    text = str(gpus)
    if text != "all" and not (text.isdecimal() and int(text) > 0):
        raise InputError(f"gpus should be 'all' or a whole number from 1, not {gpus!r}")
    if resources.device not in ("auto", "gpu"):
        raise InputError(f"gpus chooses the GPUs, so device cannot be '{resources.device}'")
    present = count_gpus()
    if not present:
        raise InputError(f"gpus cannot be used: {gpu_problem()}")
    n_gpus = present if text == "all" else int(text)
    if n_gpus > present:
        raise InputError(f"gpus is {n_gpus}, and this job sees {present}")
    if workers is not None and workers < n_gpus:
        raise InputError(f"workers is {workers}, which is fewer than one for each of the {n_gpus} gpus")
    return n_gpus


def _existing_client(given: Any, stack: ExitStack) -> Any:
    """Give a client of a running cluster, from a client, a cluster, an address or a scheduler file."""
    from distributed import Client

    if isinstance(given, Client):
        if given.asynchronous or given.status != "running":
            state = "asynchronous" if given.asynchronous else given.status
            raise InputError(f"client should be a running, synchronous Client, and is {state}")
        return given
    if isinstance(given, str | os.PathLike):
        given = _address(os.fspath(given))
    elif not hasattr(given, "scheduler_address"):
        raise InputError(
            f"client should be a Dask Client, a scheduler's address or a scheduler file, not {given!r}"
        )
    return _connect_client(given, stack)


def _address(text: str) -> str:
    """Give an address as it is, or the address that a scheduler file holds."""
    if "://" in text or text.rpartition(":")[2].isdecimal():
        return text
    try:
        return str(json.loads(Path(text).expanduser().read_bytes())["address"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it holds no address"
        raise InputError(
            f"'{text}' is neither an address such as tcp://node:8786 nor a Dask scheduler file: {cause}"
        ) from error


def _connect_client(scheduler: Any, stack: ExitStack, **options: Any) -> Any:
    """Connect a new client that `stack` closes. Raises `InputError` if the scheduler does not answer."""
    from distributed import Client

    made: Future[Client] = Future()

    def attempt() -> None:
        try:
            made.set_result(Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False, **options))
        except Exception as error:
            made.set_exception(error)

    # Dask's own timeout does not cover a server that accepts the connection and then says nothing.
    Thread(target=attempt, daemon=True).start()
    try:
        return stack.enter_context(closing(made.result(2 * _CONNECT_SECONDS)))
    except Exception as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {scheduler}: {str(error) or 'it does not answer'}. "
            "Check the address, and that the scheduler is running"
        ) from None
