"""Real schedulers and workers on loopback."""

import time
from contextlib import contextmanager
from functools import cache

import psutil
from distributed import Client, LocalCluster

from gpupca.blocks.cluster.local_cluster import local_cluster


@contextmanager
def local_client(n_workers):
    with (
        local_cluster(n_workers) as (address, security),
        Client(address, security=security, set_as_default=False, direct_to_workers=True) as client,
    ):
        yield client


@contextmanager
def users_cluster(n_workers, **settings):
    """As users start one, with nannies that restart dead workers."""
    settings = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "silence_logs": 50} | settings
    with LocalCluster(n_workers=n_workers, **settings) as cluster:
        yield cluster


@cache
def counts():
    from tests.matrices import cell_counts

    return cell_counts(1200, 300, level=-0.5)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def die_in_pass(fuse, number):
    """Run on a worker, this makes it die at the end of that pass, and remove the file `fuse` as proof."""
    from gpupca.blocks.local import LocalRunner

    run, seen = LocalRunner.run, []

    def run_or_die(*arguments):
        seen.append(outcome := run(*arguments))
        if len(seen) == number:
            fuse.unlink()
            psutil.Process().kill()
        return outcome

    LocalRunner.run = run_or_die
