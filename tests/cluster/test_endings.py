"""The command line, when its job is ended or its disk is full."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

import gpupca
from tests.cluster.clusters import eventually, is_gone

resource = pytest.importorskip("resource", reason="needs POSIX signals and limits")

# Stops at a known point, says so, and goes on once the signal has had time to arrive.
PAUSING = """
import pkgutil, signal, sys, time
from gpupca.cli import main

owner, name = pkgutil.resolve_name(sys.argv.pop(1)), sys.argv.pop(1)
original = getattr(owner, name)

def pause_once(*arguments, **keywords):
    setattr(owner, name, original)
    print("paused", flush=True)
    time.sleep(2)
    return original(*arguments, **keywords)

setattr(owner, name, pause_once)
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""
WRITING = ["gpupca.io.output.h5ad:ForgivingFile", "write"]
COMPUTING = ["gpupca.blocks.cluster.runner", "_summed"]
STARTING = ["subprocess:Popen", "poll"]
CONNECTING = ["distributed:Client", "start"]


@pytest.fixture
def job(request, tmp_path, cells_file):
    """The arguments of a command whose earlier output lies in `tmp_path`."""
    earlier = tmp_path / "out" / "pca.h5ad"
    gpupca.pca([[0, 1], [2, 1], [4, 0]]).save(earlier)
    before = {path: path.read_bytes() for path in earlier.parent.iterdir()}
    output = earlier if request.param == "pca" else earlier.parent
    yield [request.param, cells_file, "--normalize", "lognorm", "--device", "cpu", "-o", output]
    assert set(tmp_path.rglob("*")) == {earlier.parent, *before}
    assert {path: path.read_bytes() for path in before} == before


def assert_ends_with(errors, message):
    assert errors.splitlines()[-1].startswith(f"Error: {message}")
    assert not any(noise in errors for noise in ("Traceback", "HDF5", "Exception", "Warning", "distributed"))


@pytest.mark.parametrize(
    ("job", "number", "point", "flags"),
    [
        ("pca", signal.SIGTERM, WRITING, []),
        ("qc", signal.SIGINT, WRITING, []),
        ("pca", signal.SIGINT, COMPUTING, ["--workers", "2"]),
        ("pca", signal.SIGTERM, STARTING, ["--workers", "1"]),
        ("qc", signal.SIGTERM, CONNECTING, ["--workers", "1"]),
    ],
    indirect=["job"],
)
def test_a_signal(job, tmp_path, number, point, flags):
    command = [sys.executable, "-c", PAUSING, *point, *job, *flags]
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}, **settings) as process:
        assert process.stdout.readline() == "paused\n"
        workers = process.children(recursive=True)
        process.send_signal(number)
        _, errors = process.communicate()
    assert process.returncode == 1
    assert_ends_with(errors, "Interrupted")
    eventually(lambda: all(map(is_gone, workers)), seconds=0)


@pytest.mark.parametrize(
    ("job", "room"), [("pca", 1000), ("pca", 300_000), ("qc", 300_000)], indirect=["job"]
)
def test_a_full_disk(job, room):
    limited = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))"
    command = [sys.executable, "-B", "-c", f"{limited}; from gpupca.cli import main; main()", *job]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert_ends_with(process.stderr, f"Cannot write {job[-1]}: File too large")
