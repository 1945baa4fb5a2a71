import os
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from distributed import Client, Security

import gpupca
from gpupca.blocks.cluster.local_cluster import local_cluster
from tests.cluster.clusters import eventually, is_gone


def _listening():
    return [
        "tls://{}:{}".format(*one.laddr)
        for one in psutil.Process().net_connections()
        if one.status == "LISTEN"
    ]


def test_workers_listen_only_for_the_cluster(client):
    assert client.run(_listening) == {address: [address] for address in client.nthreads()}
    assert all(address.startswith("tls://127.0.0.1:") for address in client.nthreads())


def test_the_scheduler_listens_only_for_the_cluster(client):
    nannies = client.run(lambda dask_worker: dask_worker.nanny).values()
    assert sorted(client.run_on_scheduler(_listening)) == sorted([client.scheduler.address, *nannies])
    assert all(address.startswith("tls://127.0.0.1:") for address in [client.scheduler.address, *nannies])


def test_workers_keep_the_callers_blas_threads(client):
    assert set(client.run(os.getenv, "OPENBLAS_NUM_THREADS").values()) == {os.getenv("OPENBLAS_NUM_THREADS")}


def test_a_cluster_that_cannot_start(monkeypatch, capfd):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TLS__MIN_VERSION", "0.1")
    with pytest.raises(gpupca.RunError, match=r"Could not start 2 Dask workers.*0\.1"), local_cluster(2):
        pass
    assert "Traceback" not in capfd.readouterr().err


def test_a_stranger_cannot_connect(client):
    own = Security.temporary()
    trusting = Security(
        tls_ca_file=client.security.tls_ca_file,
        tls_client_key=own.tls_client_key,
        tls_client_cert=own.tls_client_cert,
    )
    with pytest.raises(Exception, match=r"Timed out|closed|TLS|SSL"):
        Client(client.scheduler.address, security=trusting, timeout=1, set_as_default=False)


def _connected_pair(security):
    """A client's and a server's end of one TLS connection."""
    server_context = security.get_listen_args("scheduler")["ssl_context"]
    client_context = security.get_connection_args("client")["ssl_context"]
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        server = pool.submit(lambda: server_context.wrap_socket(listener.accept()[0], server_side=True))
        return client_context.wrap_socket(socket.create_connection(listener.getsockname())), server.result()


@pytest.mark.parametrize("end", [0, 1])
def test_a_broken_connection_leaves_the_others_working(client, end):
    broken, healthy = (_connected_pair(client.security) for _ in range(2))
    with broken[end], healthy[0], healthy[1]:
        healthy[1 - end].send(b"x")
        healthy[end].recv(1)  # which finishes the handshake
        broken[1 - end].close()
        with pytest.raises(OSError):
            eventually(lambda: not broken[end].send(b"x"))
        healthy[end].setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy[end].recv(1)


UNGUARDED_SCRIPT = """
import os, psutil
from gpupca.backend.limits import Resources
from gpupca.blocks.cluster import connect

own, environment = psutil.Process(), dict(os.environ)
with connect(None, 2, None, Resources("cpu")):
    assert not any(one.status == "LISTEN" for one in own.net_connections())
    print("ready", flush=True)
    input()
assert not own.children() and dict(os.environ) == environment
"""


@pytest.mark.parametrize("killed", [False, True])
def test_a_script_leaves_nothing(tmp_path, killed):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with psutil.Popen(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, text=True, **pipes
    ) as script:
        assert script.stdout.readline() == "ready\n"
        workers = script.children(recursive=True)
        if killed:
            script.kill()
        _, errors = script.communicate("\n")
    eventually(lambda: all(map(is_gone, workers)))
    assert len(workers) >= 2
    if not killed:
        assert errors.startswith("Running on 2 Dask workers")
        assert errors.count("\n") == 1
        assert [path.name for path in tmp_path.iterdir()] == ["script.py"]
