import gc
import json
import logging
import os
import socket
import time
from contextlib import closing
from unittest import mock

import anndata
import numpy as np
import psutil
import pytest

import gpupca
from gpupca.backend.limits import Resources
from gpupca.blocks.cluster import ClusterRunner, connect, tasks
from gpupca.blocks.passes import Matrix, Pass, View
from gpupca.blocks.sources import DenseSource
from tests.cluster.clusters import counts, eventually, local_client, users_cluster
from tests.matrices import structured

MATRIX = structured(3000, 120)
SMALL_BLOCKS = Resources("cpu", threads=1, memory=2**21)


def _kill(backend, block, sums, pid):
    psutil.Process(pid).kill()
    time.sleep(60)


def _slowly(backend, block, sums, seconds):
    time.sleep(seconds)


def test_progress_shows_on_the_driver(client, monkeypatch, caplog):
    monkeypatch.setattr("gpupca.progress._SECONDS_BETWEEN_LINES", 0.0)
    monkeypatch.setattr("gpupca.progress._Lines.last_step", float("inf"))
    with connect(client, None, None, SMALL_BLOCKS) as cluster, caplog.at_level(logging.INFO):
        runner = ClusterRunner(DenseSource(MATRIX), dense=False, cluster=cluster)
        with closing(runner):
            Matrix.from_runner(runner).run("Dawdling", _slowly, seconds=0.25)
    shown = [record.args[1] for record in caplog.records if record.args and record.args[0] == "Dawdling"]
    assert any(0 < percent < 100 for percent in shown)


def _fail_or_dawdle(backend, block, sums, first):
    if first.all():
        raise gpupca.InputError("bad rows")
    time.sleep(2)


def _partitions_in_memory():
    gc.collect()
    return sum(type(thing) is tasks.Partition for thing in gc.get_objects())


def test_a_failure_ends_the_other_tasks_and_leaves_nothing(client):
    with connect(client, None, None, SMALL_BLOCKS) as cluster:
        runner = ClusterRunner(DenseSource(np.tile(MATRIX, (10, 1))), dense=False, cluster=cluster)
        task = Pass("Failing", _fail_or_dawdle, per_row={"first": np.arange(30_000) < 15_000})
        with closing(runner), pytest.raises(gpupca.InputError, match=r"^bad rows$") as caught:
            runner.run(View(), task)
    eventually(
        lambda: not any(client.run(_partitions_in_memory).values())
    )  # the whole task would take minutes
    assert caught.traceback


def test_errors_read_as_they_do_on_one_machine(client):
    gap, broken = MATRIX.copy(), counts().copy()
    gap[2900, 7], broken.indices[-1] = np.nan, 10**6
    for matrix in (gap, broken):
        with pytest.raises(gpupca.InputError) as here:
            gpupca.pca(matrix, 2)
        with pytest.raises(gpupca.InputError) as there:
            gpupca.pca(matrix, 2, client=client)
        assert str(there.value) == str(here.value)


def _patch(target, value):
    mock.patch(target, value).start()


@pytest.fixture
def on_a_worker(client):
    yield lambda *patch: client.run(_patch, *patch, workers=[max(client.nthreads())])
    client.run(lambda: mock.patch.stopall())


def test_a_path_that_a_worker_cannot_see(client, on_a_worker, cells_file):
    on_a_worker("os.access", lambda *_: False)
    with pytest.raises(gpupca.InputError, match=r"cannot read .*cells.h5ad.*all nodes share"):
        gpupca.pca(cells_file, 2, normalize="none", client=client)


def test_a_temporary_file_that_a_worker_cannot_see(client, on_a_worker):
    on_a_worker("os.access", lambda *_: False)
    with pytest.raises(gpupca.InputError, match="set TMPDIR"):
        gpupca.pca(counts().tocsc(), 2, memory="5MB", client=client)


def test_an_open_file_that_has_lost_its_name(client, tmp_path):
    anndata.AnnData(MATRIX).write_h5ad(path := tmp_path / "moved.h5ad")
    with closing((backed := anndata.read_h5ad(path, backed="r")).file):
        path.unlink()
        with pytest.raises(gpupca.InputError, match="workers cannot find the file by that name"):
            gpupca.pca(backed, 2, client=client)


def test_another_version_on_a_worker(client, on_a_worker):
    on_a_worker("gpupca.version.__version__", "0.0.0")
    with pytest.raises(gpupca.InputError, match=r"on tls://\S+ it is 0.0.0. .* same environment"):
        gpupca.pca(MATRIX, 2, client=client)


def _no_such_module(name):
    raise ModuleNotFoundError("No module named 'gpupca'")


def test_no_gpupca_on_a_worker(client, on_a_worker):
    on_a_worker("pkgutil.resolve_name", _no_such_module)
    with pytest.raises(gpupca.InputError, match=r"cannot be loaded \(No module named 'gpupca'\)"):
        gpupca.pca(MATRIX, 2, client=client)


@pytest.mark.parametrize("listens", [False, True])
def test_an_unreachable_scheduler(tmp_path, monkeypatch, listens):
    monkeypatch.setattr("gpupca.blocks.cluster.connection._CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        (path := tmp_path / "stale.json").write_text(json.dumps({"address": address}))
        with pytest.raises(gpupca.InputError, match=f"Cannot reach a Dask scheduler at {address}"):
            gpupca.pca(MATRIX, 2, client=path)


def test_a_cluster_without_workers(monkeypatch, caplog):
    monkeypatch.setattr("gpupca.blocks.cluster.workers._WAIT_SECONDS", 1)
    with local_client(0) as client, pytest.raises(gpupca.RunError, match="No worker joined"):
        gpupca.pca(MATRIX, 2, client=client)
    assert "is running. Waiting" in caplog.text


def test_a_lost_scheduler():
    with connect(None, 1, None, SMALL_BLOCKS) as cluster:
        runner = ClusterRunner(DenseSource(MATRIX), dense=False, cluster=cluster)
        with pytest.raises(gpupca.RunError, match="Lost the connection to the Dask scheduler"):
            runner.run(View(), Pass("Orphaned", _kill, {"pid": cluster.client.run_on_scheduler(os.getpid)}))


def test_workers_that_come_on_demand(monkeypatch):
    monkeypatch.setattr("gpupca.blocks.cluster.workers._SETTLE_SECONDS", 0.1)
    with users_cluster(0, processes=False, protocol="tcp", host="127.0.0.1") as cluster:
        cluster.adapt(maximum=1, interval="100ms", wait_count=100)
        result = gpupca.pca(MATRIX, 2, client=cluster)
    np.testing.assert_allclose(result.variance, gpupca.pca(MATRIX, 2).variance, rtol=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"client": "tcp://127.0.0.1:1", "workers": 2}, "Give one of them"),
        ({"client": 8786}, "client should be"),
        ({"client": "absent.json"}, "neither an address .* No such file"),
        ({"client": __file__}, "holds no address"),
        ({"gpus": "some"}, "gpus should be"),
        ({"gpus": 0}, "gpus should be"),
        ({"gpus": "all", "device": "cpu"}, "device cannot be 'cpu'"),
        ({"gpus": 999}, "gpus cannot be used|gpus is 999"),
        ({"workers": 2, "device": "tpu"}, "device should be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(gpupca.InputError, match=message):
        gpupca.pca(MATRIX, 2, **options)


def test_a_gpu_that_the_workers_lack(client):
    with pytest.raises(gpupca.InputError, match="device 'gpu:99' cannot be used"):
        gpupca.pca(MATRIX, 2, client=client, device="gpu:99")
