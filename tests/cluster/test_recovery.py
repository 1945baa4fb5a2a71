"""Workers that die, pause or join during a job leave the same bits."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import dask
import numpy as np
import psutil
import pytest
from distributed import Client, Status, get_worker

import gpupca
from gpupca.backend.limits import Resources
from gpupca.blocks.cluster import ClusterRunner, connect, tasks
from gpupca.blocks.passes import Pass, View
from gpupca.blocks.sources import DenseSource
from tests.cluster.clusters import die_in_pass, eventually, users_cluster
from tests.matrices import structured

MATRIX = structured(3000, 120)
SMALL_BLOCKS = Resources("cpu", threads=1, memory=2**21)
KEPT = View(keep=True)
OPTIONS = {"normalize": "lognorm", "solver": "randomized", "device": "cpu"}


def _square(backend, block, sums, fuse=None):
    """With a `fuse`, the first worker to come to its third block dies."""
    if fuse is not None and sums.get("blocks") == 2:
        try:
            fuse.unlink()
            psutil.Process().kill()
        except FileNotFoundError:
            pass
    sums.add("blocks", 1)
    sums.add("square", block.T @ block)
    sums.add("workers", [get_worker().address])
    return block[:, :3] * 2


SQUARE = Pass("Squaring", _square)


@contextmanager
def runner_on(client, n_workers=None):
    with (
        connect(client, n_workers, None, SMALL_BLOCKS) as cluster,
        closing(ClusterRunner(DenseSource(MATRIX), dense=False, cluster=cluster)) as runner,
    ):
        yield runner


def assert_same(outcome, expected, workers=None):
    np.testing.assert_array_equal(outcome.sums["square"], expected.sums["square"])
    np.testing.assert_array_equal(outcome.rows, MATRIX[:, :3] * 2)
    assert workers is None or set(outcome.sums["workers"]) == set(workers)


def _n_caches(dask_worker):
    partitions = [value for value in dask_worker.data.values() if isinstance(value, tasks.Partition)]
    return sum(one.runner is not None and one.runner._cache.size > 0 for one in partitions)


def _set_status(status, dask_worker):
    dask_worker.status = status


def set_status(client, address, status):
    """As Dask does when a worker's memory passes its limit, or falls again."""
    client.run(_set_status, status, workers=[address])
    eventually(
        lambda: (
            client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.workers[address].status) == status
        )
    )


@pytest.fixture
def pausable(client):
    yield client
    for address in client.nthreads():
        set_status(client, address, Status.running)


@pytest.fixture
def own_cluster(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # nannies change it
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),  # so that a waiting task stays put
        users_cluster(2, memory_limit=0) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_later_passes_use_the_cache(client):
    with runner_on(client) as runner:
        noisy = View(lambda backend, block, rows: block + np.random.default_rng().random(), keep=True)
        first, second = (runner.run(noisy, SQUARE).rows for _ in range(2))
    cached = (first == second).all(axis=1)
    assert cached[:100].all() and cached[1500:1600].all()  # the start of each partition


def test_a_worker_paused_between_passes(pausable, caplog):
    paused, other = pausable.nthreads()
    with runner_on(pausable) as runner:
        expected = runner.run(KEPT, SQUARE)
        set_status(pausable, paused, Status.paused)
        assert_same(runner.run(KEPT, SQUARE), expected, [other])
        assert pausable.run(_n_caches)[other] == 1
        set_status(pausable, paused, Status.running)
        assert_same(runner.run(KEPT, SQUARE), expected, [paused, other])
    assert f"{paused} is lost or paused" in caplog.text


def test_a_worker_paused_before_the_job(pausable, cells_file):
    expected = gpupca.pca(cells_file, 4, client=pausable, **OPTIONS)
    set_status(pausable, min(pausable.nthreads()), Status.paused)
    result = gpupca.pca(cells_file, 4, client=pausable, **OPTIONS)
    np.testing.assert_array_equal(result.scores, expected.scores)


def _wait_for(path):
    while not path.exists():
        time.sleep(0.02)


def test_a_worker_paused_with_a_task_waiting(own_cluster, tmp_path):
    client = own_cluster
    paused, other = client.nthreads()
    with runner_on(client) as runner, ThreadPoolExecutor(1) as pool:
        expected = runner.run(KEPT, SQUARE)
        busy = client.submit(_wait_for, tmp_path / "go", workers=[paused])
        eventually(lambda: busy.key in client.call_stack().get(paused, ()))
        outcome = pool.submit(runner.run, KEPT, SQUARE)
        eventually(lambda: len(client.processing()[paused]) == 2)
        set_status(client, paused, Status.paused)
        (tmp_path / "go").touch()
        assert_same(outcome.result(60), expected, [other])


def test_all_workers_paused(pausable, monkeypatch, caplog):
    monkeypatch.setattr("gpupca.blocks.cluster.workers._SETTLE_SECONDS", 0.1)
    with runner_on(pausable) as runner, ThreadPoolExecutor(1) as pool:
        expected = runner.run(KEPT, SQUARE)
        for address in pausable.nthreads():
            set_status(pausable, address, Status.paused)
        outcome = pool.submit(runner.run, KEPT, SQUARE)
        eventually(lambda: "is running. Waiting" in caplog.text)
        set_status(pausable, address, Status.running)
        assert_same(outcome.result(60), expected, [address])


def test_workers_that_leave_and_join_late(own_cluster):
    client, cluster = own_cluster, own_cluster.cluster
    with runner_on(client) as runner:
        expected = runner.run(KEPT, SQUARE)
        for n_workers in (1, 3):
            cluster.scale(n_workers)
            eventually(lambda n=n_workers: len(client.nthreads()) == n)
            client.wait_for_workers(n_workers)
            outcome = runner.run(KEPT, SQUARE)
            assert_same(outcome, expected)
            assert len(set(outcome.sums["workers"])) == min(n_workers, 2)
            assert max(client.run(_n_caches).values()) == 1


def test_a_worker_killed_on_a_users_cluster(own_cluster, tmp_path, cells_file):
    client, cluster = own_cluster, own_cluster.cluster
    (fuse := tmp_path / "fuse").touch()
    client.write_scheduler_file(str(path := tmp_path / "scheduler.json"))
    expected = gpupca.pca(cells_file, 4, client=cluster.scheduler_address, **OPTIONS)
    client.run(die_in_pass, fuse, 5, workers=[min(client.nthreads())])
    result = gpupca.pca(cells_file, 4, client=path, **OPTIONS)
    eventually(lambda: not cluster.scheduler.tasks)
    assert not fuse.exists()
    np.testing.assert_array_equal(result.scores, expected.scores)
    np.testing.assert_array_equal(result.loadings, expected.loadings)


@pytest.mark.parametrize("n_workers", [1, 2])
def test_a_worker_killed_with_rows_from_the_driver(tmp_path, n_workers):
    (fuse := tmp_path / "fuse").touch()
    with runner_on(None, n_workers) as runner:
        expected = runner.run(KEPT, SQUARE)
        assert_same(runner.run(KEPT, Pass("Killed", _square, {"fuse": fuse})), expected)
    assert not fuse.exists()


def test_a_pass_that_kills_every_worker(monkeypatch):
    monkeypatch.setattr("gpupca.blocks.cluster.workers._SETTLE_SECONDS", 0.1)
    with (
        runner_on(None, 1) as runner,
        pytest.raises(gpupca.RunError, match=r"too often in one pass \(Fatal\)"),
    ):
        runner.run(View(), Pass("Fatal", lambda *_: psutil.Process().kill()))
