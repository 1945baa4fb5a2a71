from dataclasses import replace

import pytest

from gpupca import InputError
from gpupca.backend.limits import Resources
from gpupca.blocks.cluster.workers import Hardware, equal_quota, freest_gpu

GB = 10**9
NODE = Hardware(("node1", "7"), frozenset(range(32)), 32, 200 * GB, "0,1,2,3", 4, nthreads=32)


@pytest.mark.parametrize(
    ("workers", "on_gpu", "threads", "memory"),
    [
        pytest.param([NODE] * 4, False, 8, 30, id="one host"),
        pytest.param([NODE, replace(NODE, job=("node2", "7"))], False, 32, 120, id="two hosts"),
        pytest.param([replace(NODE, nthreads=2, memory_limit=10 * GB)], False, 2, 6, id="dask's limits"),
        pytest.param([replace(NODE, nthreads=1)] * 4, True, 8, 30, id="dask-cuda"),
        pytest.param(
            [replace(NODE, job=("node1", str(i)), job_threads=4) for i in range(3)], False, 4, 120, id="jobs"
        ),
        pytest.param(
            [replace(NODE, cores=frozenset({i, i + 8})) for i in range(2)], False, 2, 60, id="bound"
        ),
        pytest.param([NODE] * 40, False, 1, 3, id="more workers than cores"),
    ],
)
def test_default_quotas(workers, on_gpu, threads, memory):
    quota = equal_quota(workers, Resources(), on_gpu=on_gpu)
    assert (quota.threads, quota.memory) == (threads, memory * GB)


def test_options_are_for_each_process():
    asked = Resources(threads=3, memory=5 * GB)
    assert equal_quota([NODE] * 4, asked, on_gpu=False) == asked
    with pytest.raises(InputError, match="memory is 5GB, and Dask pauses one of the workers at 4GB"):
        equal_quota([replace(NODE, memory_limit=5 * GB)], asked, on_gpu=False)


@pytest.mark.parametrize(
    ("workers", "most", "gpus"),
    [
        ([NODE] * 6, None, [0, 1, 2, 3, 0, 1]),
        ([NODE] * 3, 2, [0, 1, 0]),
        ([NODE, replace(NODE, job=("node2", "7"))] * 2, None, [0, 0, 1, 1]),
        ([NODE, replace(NODE, visible_gpus="1,2,3,0")], None, [0, 0]),
    ],
)
def test_gpus(workers, most, gpus):
    taken = []
    for worker in workers:
        taken.append((worker, freest_gpu(worker, taken, most)))
    assert [gpu for _, gpu in taken] == gpus
