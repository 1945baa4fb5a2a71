import os
import re
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import gpupca
from gpupca.backend import limits
from gpupca.backend.cpu import Cpu
from gpupca.blocks.local import LocalRunner
from gpupca.blocks.passes import Pass, View
from gpupca.blocks.sources import DenseSource
from tests.contract import Reference
from tests.matrices import structured

GIB = 2**30
OPENMP = ("OMP_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_")


@pytest.fixture
def node(monkeypatch, tmp_path):
    """Describes a job on a node of 64 cores and 512 GiB."""
    for name in [
        *limits._CPU_VARIABLES,
        *OPENMP,
        *(name for name in os.environ if name.startswith("SLURM_")),
    ]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=512 * GIB))
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")

    def describe(files=(), **variables):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        limits._read_cgroups.cache_clear()
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        return limits.job_threads(), limits.job_memory() / GIB

    return describe


def test_affinity(node, monkeypatch):
    assert node() == (64, 512)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3, 9})
    assert node() == (2, 512)


def test_cgroup_v2_limits_on_an_ancestor(node):
    files = {
        "own": "0::/slurm/job_1/step_0/task_0",
        "slurm/job_1/step_0/task_0/memory.max": "max",
        "slurm/job_1/step_0/task_0/cpu.max": "max 100000",
        "slurm/job_1/memory.max": 8 * GIB,
        "slurm/job_1/cpu.max": "250000 100000",
        "slurm/job_2/memory.max": GIB,
    }
    assert node(files) == (3, 8)
    assert node({"slurm/job_1/memory.high": 6 * GIB}) == (3, 6)


def test_cgroup_v1(node):
    files = {
        "own": "5:memory:/slurm/job_1/step_0\n4:cpu,cpuacct:/slurm/job_1\n1:name=systemd:/init",
        "memory/memory.limit_in_bytes": 2**63 - 4096,
        "memory/slurm/job_1/memory.limit_in_bytes": 4 * GIB,
        "cpu,cpuacct/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "cpu,cpuacct/slurm/job_1/cpu.cfs_quota_us": 200000,
        "cpu,cpuacct/slurm/job_1/cpu.cfs_period_us": 50000,
    }
    assert node(files) == (4, 4)


def test_a_container_sees_its_cgroup_as_the_root(node):
    assert node({"own": "9:memory:/docker/abc", "memory/memory.limit_in_bytes": 2 * GIB}) == (64, 2)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SLURM_CPUS_PER_TASK": 4, "SLURM_CPUS_ON_NODE": 16, "SLURM_MEM_PER_NODE": 8192}, (4, 8)),
        ({"SLURM_CPUS_PER_TASK": 4, "SLURM_CPUS_ON_NODE": 16, "SLURM_MEM_PER_CPU": 2048}, (4, 32)),
        ({"SLURM_MEM_PER_GPU": 10240, "SLURM_GPUS_ON_NODE": 2}, (64, 20)),
        ({"SLURM_MEM_PER_NODE": 0, "SLURM_CPUS_PER_TASK": ""}, (64, 512)),
        ({"NSLOTS": 6}, (6, 512)),
        ({"PBS_NUM_PPN": 5}, (5, 512)),
        ({"OMP_NUM_THREADS": 1}, (1, 512)),
        ({"OMP_NUM_THREADS": "4,2", "NSLOTS": 6}, (4, 512)),
        ({"OMP_NUM_THREADS": 1, "MALLOC_TRIM_THRESHOLD_": 65536}, (64, 512)),  # as in a Dask worker
    ],
)
def test_a_scheduler_s_variables(node, variables, expected):
    assert node(**variables) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_a_ulimit_that_leaves_no_memory_is_refused():
    script = (
        "import resource, psutil, gpupca.api.pca\n"
        "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8, -1))\n"
        "gpupca.pca([[0, 1], [2, 1], [4, 0]])"
    )
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "InputError: This job's ulimit (-v or -d) leaves no memory" in error


def test_overlapping_blas_limits_are_undone_in_any_order(monkeypatch):
    library = SimpleNamespace(num_threads=8)
    library.set_num_threads = lambda count: setattr(library, "num_threads", count)
    monkeypatch.setattr(limits, "_blas_libraries", lambda: [library])
    first, second = ExitStack(), ExitStack()
    seen = []
    for step in (
        lambda: first.enter_context(limits.blas_threads(1)),
        lambda: second.enter_context(limits.blas_threads(4)),
        first.close,
        second.close,
    ):
        step()
        seen.append(library.num_threads)
    assert seen == [1, 1, 4, 8]
    with limits.blas_threads(100):
        assert library.num_threads == 8


def test_blas_threads_reaches_every_blas():
    with limits.blas_threads(1):
        assert {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"} <= {
            1
        }


@pytest.mark.parametrize(
    ("size", "expected"),
    [("4GB", 4e9), ("4.1GB", 41e8), ("512 MiB", 2**29), ("8G", 8e9), (1e16, 1e16), (1000, 1000)],
)
def test_sizes(size, expected):
    assert limits.parse_size(size, "memory") == expected


@pytest.mark.parametrize("size", ["lots", "-1GB", 0, "4 GBs", True, float("nan")])
def test_bad_sizes(size):
    with pytest.raises(gpupca.InputError, match="memory should be a size"):
        limits.parse_size(size, "memory")


@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "randomized"])
def test_the_stated_need_suffices(solver):
    matrix = structured(500, 600)
    with pytest.raises(gpupca.InputError, match="need memory of") as refusal:
        gpupca.pca(matrix, 10, solver=solver, memory="200kB", device="cpu")
    need = re.search(r"need memory of (\w+)", str(refusal.value))[1]
    Reference(matrix).check(gpupca.pca(matrix, 10, solver=solver, memory=need, device="cpu"))


def _squares(backend, block, sums, most_rows):
    if len(block) > most_rows:
        raise MemoryError("full")
    sums.add("squares", (block**2).sum(axis=0))
    return block[:, 0]


def test_a_fuller_device_shrinks_blocks_and_drops_the_cache():
    matrix, view = structured(2000, 100), View(keep=True)
    runner = LocalRunner(DenseSource(matrix), Cpu(limits.Resources(threads=2, memory=10**8)))
    runner.run(view, Pass("Roomy", _squares, {"most_rows": 2000}))
    assert runner._cache.size == matrix.nbytes
    outcome = runner.run(view, Pass("Tight", _squares, {"most_rows": 300}))
    assert runner._cache.size == 0
    np.testing.assert_allclose(outcome.sums["squares"], (matrix**2).sum(axis=0))
    np.testing.assert_array_equal(outcome.rows, matrix[:, 0])
    with pytest.raises(gpupca.RunError, match="Out of memory"):
        runner.run(view, Pass("Full", _squares, {"most_rows": 0}))


def test_a_file_system_without_locks(tmp_path, monkeypatch):
    import anndata

    matrix, opened = structured(60, 20), h5py.File.__init__
    anndata.AnnData(matrix).write_h5ad(tmp_path / "in.h5ad")

    def refusing_locks(self, name, *arguments, **keywords):
        if isinstance(name, str | os.PathLike) and keywords.get("locking") is not False:
            raise OSError(37, "Unable to lock file")
        opened(self, name, *arguments, **keywords)

    monkeypatch.setattr(h5py.File, "__init__", refusing_locks)
    gpupca.pca(tmp_path / "in.h5ad", 3).save(tmp_path / "out.h5ad")
    Reference(matrix).check(gpupca.load(tmp_path / "out.h5ad"), exact=True)


def test_centos_7_lists_controllers_in_another_order_than_it_mounts_them(node):
    files = {
        "own": "4:cpuacct,cpu:/job",
        "cpu/job/cpu.cfs_quota_us": 300000,
        "cpu/job/cpu.cfs_period_us": 100000,
    }
    assert node(files)[0] == 3


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these")
@pytest.mark.parametrize("name", ["RLIMIT_AS", "RLIMIT_DATA", "RLIMIT_RSS"])
def test_a_job_that_ulimit_accepts_runs(name, tmp_path):
    np.savetxt(
        tmp_path / "x.csv",
        structured(300, 20),
        delimiter=",",
        header=",".join("abcdefghijklmnopqrst"),
        comments="",
    )
    script = (
        f"import resource; resource.setrlimit(resource.{name}, (16 * 10**8, -1))\n"
        "from gpupca.backend import limits; print(limits.job_memory())\n"
        "from gpupca.cli import main; main()"
    )
    arguments = [
        "pca",
        "x.csv",
        "--orientation",
        "samples-in-rows",
        "--normalize",
        "none",
        "--device",
        "cpu",
        "-o",
        "x.h5ad",
    ]
    printed = subprocess.check_output([sys.executable, "-c", script, *arguments], cwd=tmp_path, text=True)
    assert 2e8 < int(printed.split()[0]) <= 16e8
    assert "Wrote x.h5ad" in printed
