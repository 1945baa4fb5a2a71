import numpy as np
import pytest
from distributed import get_worker

import gpupca
from gpupca.backend.gpu_start import gpu_problem
from gpupca.backend.limits import Resources
from gpupca.blocks.cluster import ClusterRunner, connect
from gpupca.blocks.passes import Pass, View
from gpupca.blocks.sources import DenseSource
from tests.cluster.clusters import die_in_pass, eventually, local_client
from tests.contract import Reference
from tests.matrices import log_cells, structured

pytestmark = pytest.mark.skipif(gpu_problem() is not None, reason="needs a GPU")
needs_two = pytest.mark.skipif(gpu_problem(1) is not None, reason="needs two GPUs")


@pytest.mark.parametrize("solver", ["covariance", "gram", "randomized"])
def test_two_workers_on_one_gpu(client, solver):
    matrix = log_cells(3000, 400)
    result = gpupca.pca(matrix, 5, solver=solver, device="gpu:0", gpu_memory="2GB", client=client)
    assert result.method.device == "gpu"
    Reference(matrix).check(result)


def test_gpus_starts_a_cluster():
    matrix = log_cells(3000, 400)
    result = gpupca.pca(matrix, 5, gpus=1, workers=2)
    assert (result.method.device, result.method.hardware[-20:]) == ("gpu", "on each of 2 workers")
    Reference(matrix).check(result)


def _note_gpu(backend, block, sums):
    sums.add("gpus", [(get_worker().address, block.device.id)])


@needs_two
def test_each_worker_has_a_gpu_and_a_new_one_takes_the_free_gpu(tmp_path):
    (fuse := tmp_path / "fuse").touch()
    with connect(None, None, 2, Resources()) as cluster:
        runner = ClusterRunner(DenseSource(structured(200, 20)), dense=False, cluster=cluster)
        task, client = Pass("Looking", _note_gpu), cluster.client
        before = dict(runner.run(View(), task).sums["gpus"])
        client.run(die_in_pass, fuse, 1, workers=[min(before)])
        runner.run(View(), task)
        eventually(lambda: len(client.nthreads().keys() - before.keys()) == 1)
        client.wait_for_workers(2)
        after = dict(runner.run(View(), task).sums["gpus"])
    assert sorted(before.values()) == sorted(after.values()) == [0, 1]
    assert min(before) not in after


@needs_two
def test_float16_on_two_gpus_gives_the_same_bits_after_a_loss(tmp_path):
    (fuse := tmp_path / "fuse").touch()
    matrix = structured(16_000, 640).astype(np.float32)
    assert matrix.size > 10**7
    with local_client(2) as client:
        expected = gpupca.pca(matrix, 5, device="gpu", client=client)
        client.run(die_in_pass, fuse, 2, workers=[max(client.nthreads())])
        result = gpupca.pca(matrix, 5, device="gpu", client=client)
    assert not fuse.exists()
    assert (result.method.device, result.method.precision) == ("gpu", "float16")
    Reference(matrix).check(result)
    np.testing.assert_array_equal(result.scores, expected.scores)
