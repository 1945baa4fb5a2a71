"""Which device `auto` takes, and why. Jobs are priced from their shapes, without their values."""

import logging
import subprocess
import sys

import numpy as np
import pytest

from gpupca.backend import gpu_start
from gpupca.blocks.sources import Source
from gpupca.pipeline.engine import start_engine
from gpupca.pipeline.options import Options
from gpupca.solvers.plan import Workload, choose_plan


class Shape(Source):
    def __init__(self, n_rows, n_columns, density, in_memory):
        self.shape, self.dtype, self.in_memory = (n_rows, n_columns), np.dtype(np.float32), in_memory
        self.nnz = int(n_rows * n_columns * density)

    def read(self, start, stop):
        raise AssertionError("Choosing a device reads nothing")


LARGE = {
    "a million cells in memory": Shape(1_000_000, 2000, 0.16, in_memory=True),
    "a file of half a million cells": Shape(500_000, 20_000, 0.095, in_memory=False),
}
PBMC3K = Shape(2700, 32_738, 0.026, in_memory=False)


def device_for(source, threads=16, gpu_memory=None):
    job = {"n_genes": 2000, "n_comps": 50, "prepares": source.shape[1] > 2000}
    with start_engine(Options(threads=threads, gpu_memory=gpu_memory), source, **job) as engine:
        return engine.open(source).backend.profile.kind


@pytest.fixture
def cold(monkeypatch):
    monkeypatch.setattr("gpupca.backend.choose.seconds_to_start", lambda: gpu_start.COLD_START_SECONDS)


@pytest.mark.parametrize("name", LARGE)
def test_large_jobs_take_the_gpu_and_say_why(name, caplog, monkeypatch):
    monkeypatch.setattr("gpupca.backend.cuda.backend.has_quick_float64", lambda gpu: True)
    with caplog.at_level(logging.INFO, "gpupca"):
        assert device_for(LARGE[name]) == "gpu"
    assert caplog.messages[-1].startswith("Using the GPU: an estimated")
    assert "on 16 CPU threads" in caplog.messages[-1]


def test_a_large_file_repays_starting_cuda(cold, card_class):
    assert device_for(LARGE["a file of half a million cells"]) == "gpu"


def test_start_up_counts_only_while_it_is_still_to_pay(request):
    source = Shape(200_000, 2000, 0.16, in_memory=True)
    assert device_for(source, threads=4) == "gpu"
    request.getfixturevalue("cold")
    assert device_for(source, threads=4) == "cpu"


def test_a_small_job_takes_the_cpu_even_when_cuda_has_started():
    assert device_for(PBMC3K) == "cpu"


def test_a_job_that_does_not_fit_the_gpu_takes_the_cpu(caplog):
    with caplog.at_level(logging.INFO, "gpupca"):
        assert device_for(LARGE["a million cells in memory"], gpu_memory="2MB") == "cpu"
    assert caplog.messages[-1] == "Using the CPU: the GPU's budget of 2MB is too small."


def run(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_a_context_that_the_caller_opened_is_not_paid_for_again():
    script = """
from gpupca.backend.gpu_start import gpu_problem, seconds_to_start
print(seconds_to_start())
import cupy
cupy.zeros(1)
print(seconds_to_start())
gpu_problem()
print(seconds_to_start())"""
    nothing, opened, tried = map(float, run(script).stdout.split())
    assert nothing > opened > tried == 0


@pytest.mark.parametrize("parent", ["import cupy; cupy.zeros(1)", "gpu_problem()"])
def test_a_forked_child_takes_the_cpu(parent):
    script = f"""
import os
from gpupca.backend.choose import *
{parent}
if os.fork() == 0:
    print(choose_backend(Resources(), cpu_seconds=60).profile.kind, flush=True)
    os._exit(0)
os.wait()"""
    done = run(script)
    assert done.stdout.split() == ["cpu"]
    assert "forked after its parent used a GPU" in done.stderr


def test_rocm_is_named(cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda.runtime, "is_hip", True)
    monkeypatch.setattr(gpu_start, "_problems", {})
    assert "ROCm" in gpu_start.gpu_problem()


@pytest.mark.parametrize(
    ("device", "size", "starts"),
    [("gpu", 0, True), ("auto", 2**30, True), ("auto", 10**6, False), ("cpu", 2**30, False)],
)
def test_cuda_starts_early_only_for_a_job_that_will_use_it(device, size, starts, tmp_path):
    with (path := tmp_path / "counts.h5ad").open("wb") as file:
        file.truncate(size)
    script = f"""
import sys, threading
from gpupca.backend.gpu_start import *
start_early({device!r}, [{str(path)!r}])
for thread in set(threading.enumerate()) - {{threading.main_thread()}}:
    thread.join()
print("cupy" in sys.modules, seconds_to_start() == 0)"""
    assert run(script).stdout.split() == [str(starts)] * 2


@pytest.mark.parametrize(
    ("n_genes", "density", "solver"), [(2000, 0.16, "covariance"), (20_000, 0.095, "randomized")]
)
def test_a_card_with_slow_float64_sums_a_covariance_only_for_few_genes(n_genes, density, solver, monkeypatch):
    monkeypatch.setattr("gpupca.backend.cuda.backend.has_quick_float64", lambda gpu: False)
    source = Shape(500_000, n_genes, density, in_memory=True)
    work = Workload(*source.shape, 50, np.full(n_genes, density), may_use_half=True)
    with start_engine(
        Options(device="gpu", gpu_memory="20GB"), source, n_genes=n_genes, n_comps=50
    ) as engine:
        plan = choose_plan(work, "auto", engine.open(source).runner)[0]
    assert (plan.solver, plan.half) == (solver, True)
