"""A `LocalCluster` that only its starter can use.

It runs in a process of its own. Started in the caller's, it would change the environment there and import
the caller's script again in every worker.
"""

import logging
import os
import pickle
import ssl
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

import dask
import psutil
from distributed import LocalCluster, Scheduler, SchedulerPlugin, Security, Worker, WorkerPlugin

from gpupca.errors import RunError

_CONFIG = {
    "distributed.nanny.pre-spawn-environ": {},  # the default limits BLAS to one thread
    "distributed.worker.profile.enabled": False,
    # Dask always opens HTTP ports. They serve nothing in the moment before they are closed.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@contextmanager
def local_cluster(n_workers: int) -> Iterator[tuple[str, Security]]:
    """Start a cluster that ends with the block, and give its address and TLS credentials."""
    with tempfile.TemporaryDirectory(prefix="gpupca-", ignore_cleanup_errors=True) as folder:
        ready = Path(folder, "ready")
        program = f"from {__name__} import serve; serve({n_workers}, {os.getpid()}, {str(ready)!r})"
        process = psutil.Popen(
            # The warning is about the semaphores of killed workers, which Python then removes.
            [sys.executable, "-P", "-W", "ignore:resource_tracker", "-c", program],
            # Killed processes cannot remove their temporary files, so those go in this folder.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "TMPDIR": folder},
            start_new_session=True,  # Ctrl-C is for the driver, which then ends the cluster
        )
        dask_log = logging.getLogger("distributed")
        level = dask_log.level
        try:
            dask_log.setLevel(logging.CRITICAL)  # the job reports its own losses and errors
            while not ready.exists() and process.poll() is None:
                time.sleep(0.02)
            answer = pickle.loads(ready.read_bytes()) if ready.exists() else "their process ended"
            if isinstance(answer, str):
                raise RunError(f"Could not start {n_workers} Dask workers on this machine: {answer}")
            yield answer
        finally:
            _kill(process)
            dask_log.setLevel(level)


def _kill(process: psutil.Popen) -> None:
    """End the cluster at once, since an orderly close would wait for running tasks."""
    processes = [process, *process.children(recursive=True)] if process.poll() is None else []
    for one in processes:
        with suppress(psutil.NoSuchProcess):
            # Python's resource tracker ignores SIGTERM, so it can still clean up after the workers.
            if one is process:
                one.kill()
            else:
                one.terminate()
    process.wait()
    deadline = time.monotonic() + 10
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.005)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class _CloseSchedulerHttp(SchedulerPlugin):
    """A plugin that closes the scheduler's HTTP port as it starts."""

    async def start(self, scheduler: Scheduler) -> None:
        scheduler.services["dashboard"].stop()


class _CloseWorkerHttp(WorkerPlugin):
    """A plugin that closes a worker's HTTP port as it starts."""

    def setup(self, worker: Worker) -> None:
        worker.services["dashboard"].stop()


@contextmanager
def _clearing_tls_errors() -> Iterator[None]:
    """Empty OpenSSL's queue of errors if the block meets a broken connection.

    Python leaves such an error in the thread's queue, and then raises it for every other TLS connection of
    that thread (https://github.com/python/cpython/issues/148594). Dask has all of them on one thread.
    """
    try:
        yield
    except ConnectionError:
        with suppress(ssl.SSLError):  # Python has no call for it, but empties the queue when this one fails
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("no such cipher")
        raise


class _Socket(ssl.SSLSocket):
    """A TLS socket whose failure leaves the other sockets working."""

    do_handshake = _clearing_tls_errors()(ssl.SSLSocket.do_handshake)
    read = _clearing_tls_errors()(ssl.SSLSocket.read)
    send = _clearing_tls_errors()(ssl.SSLSocket.send)


class _Security(Security):
    """Dask's TLS credentials, for connections over `_Socket`."""

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _with_socket_class(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _with_socket_class(super().get_listen_args(role))


def _with_socket_class(arguments: dict[str, Any]) -> dict[str, Any]:
    """Make the TLS context among Dask's connection arguments open each connection as a `_Socket`."""
    arguments["ssl_context"].sslsocket_class = _Socket
    return arguments


def serve(n_workers: int, driver_pid: int, ready: str) -> None:
    """Run the cluster while the driver lives. Write its address, or why it failed, to the file `ready`."""
    Thread(target=_exit_after, args=[psutil.Process(driver_pid)], daemon=True).start()
    dask.config.set(_CONFIG)
    logging.disable()
    try:
        cluster = LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,  # passes start their own threads
            memory_limit=0,  # and keep to their own budget
            host="127.0.0.1",
            # Every user of a node can reach loopback, so peers need a new certificate.
            security=_Security.temporary(),
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "plugins": [_CloseSchedulerHttp()]},
            death_timeout=300,  # imports can be this slow on a busy shared file system
            plugins=[_CloseWorkerHttp()],
            silence_logs=logging.CRITICAL,
        )
        answer: object = cluster.scheduler_address, cluster.security
    except Exception as error:
        answer = str(error.__cause__ or error)
    Path(ready + ".part").write_bytes(pickle.dumps(answer))
    Path(ready + ".part").rename(ready)
    Event().wait()


def _exit_after(driver: psutil.Process) -> None:
    while _is_alive(driver):
        time.sleep(0.2)
    os._exit(0)  # Dask's workers exit with their nanny's process
