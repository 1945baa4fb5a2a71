"""Streams, several GPUs, budgets and CuPy's containers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pytest
from scipy import sparse

import gpupca
from gpupca.backend import choose, gpu_start
from tests.contract import Reference
from tests.matrices import cell_counts, log_cells, structured, with_spectrum

SOLVERS = ["covariance", "gram", "randomized"]


@pytest.fixture
def last_gpu(cupy):
    return cupy.cuda.runtime.getDeviceCount() - 1


def on_simulator(script, **variables):
    pytest.importorskip("softcuda")
    command = [sys.executable, "-c", f"import softcuda, gpupca\nfrom tests.matrices import *\n{script}"]
    done = subprocess.run(
        command, env=os.environ | variables, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_many_small_blocks_from_several_threads(container, own_stream, cupy):
    matrix = structured(3000, 150)
    with cupy.cuda.Stream(non_blocking=True) if own_stream else cupy.cuda.get_current_stream():
        result = gpupca.pca(
            container(matrix), 10, device="gpu", gpu_memory="3MB", threads=3, solver="covariance"
        )
    Reference(matrix).check(result, exact=True)


@pytest.mark.parametrize("gpu_memory", [None, "2MB"], ids=["gathered on the GPU", "transposed on the host"])
@pytest.mark.parametrize("form", ["dense", "csr"])
def test_rows_cut_and_normalised_on_the_gpu_that_holds_them(form, gpu_memory, last_gpu, cupy, cupy_sparse):
    counts, dropped = cell_counts(80, 3000), np.arange(80) % 7 == 0
    with cupy.cuda.Device(last_gpu):
        held = (
            cupy.asarray(counts.toarray())
            if form == "dense"
            else cupy_sparse.csr_matrix(sparse.csr_matrix(counts))
        )
    result = gpupca.pca(
        held, 5, exclude=dropped, normalize="log2", solver="gram", threads=3, gpu_memory=gpu_memory
    )
    Reference(np.log2(counts.toarray()[~dropped].astype(np.float64) + 1)).check(result, exact=True)
    assert cupy.cuda.runtime.getDevice() == 0


def test_a_job_on_the_second_gpu_leaves_the_first_alone():
    script = """
for options in ({}, {"normalize": "logcpm", "solver": "gram"}, {"normalize": "lognorm", "gpu_memory": "9MB"}):
    gpupca.pca(cell_counts(200, 300, level=1), 5, device="gpu:1", **options)
print(softcuda.mark()["created"])"""
    created = on_simulator(script, SOFTCUDA_DEVICES="2")
    assert "context on card 1" in created
    assert "context on card 0" not in created


def test_one_process_uses_each_gpu_in_turn(last_gpu):
    counts = cell_counts(200, 300, level=1)
    for normalize in ("lognorm", "pearson"):
        first, last = (gpupca.pca(counts, 5, normalize=normalize, device=f"gpu:{n}") for n in (0, last_gpu))
        np.testing.assert_array_equal(first.scores, last.scores)


def test_a_missing_gpu_is_named(last_gpu):
    with pytest.raises(gpupca.InputError, match=f"there is no gpu:{last_gpu + 1}; this job sees"):
        gpupca.pca(structured(30, 10), device=f"gpu:{last_gpu + 1}")


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(900, 1800), (1800, 900)])
def test_the_budget_that_a_refusal_names_is_enough(shape, solver, as_if_large):
    matrix = log_cells(*shape)
    with pytest.raises(gpupca.InputError, match="gpu_memory of") as refusal:
        gpupca.pca(matrix, 20, device="gpu", solver=solver, gpu_memory="1MB")
    needed = re.search(r"gpu_memory of (\w+)", str(refusal.value))[1]
    Reference(matrix).check(gpupca.pca(matrix, 20, device="gpu", solver=solver, gpu_memory=needed))


def test_the_budget_leaves_out_what_others_hold():
    script = """
print(gpupca.pca(log_cells(3000, 4000), 10, device="gpu").method.device)
try:
    gpupca.pca(log_cells(3000, 4000), 10, device="gpu", solver="gram")
except gpupca.InputError as error:
    print(error)"""
    ran, refusal = on_simulator(script, SOFTCUDA_MEMORY="1GB", SOFTCUDA_TAKEN="940MB").splitlines()
    assert ran == "gpu"
    assert int(re.search(r"the budget is (\d+)MB", refusal)[1]) <= 60


def test_running_out_of_gpu_memory_names_the_option(cupy, monkeypatch):
    monkeypatch.setattr(cupy.linalg, "eigh", lambda _: cupy.empty(10**7))
    with pytest.raises(gpupca.RunError, match=r"Out of memory on the GPU.*--gpu-memory"):
        gpupca.pca(structured(60, 20), device="gpu", gpu_memory="5MB")


@pytest.mark.parametrize("form", ["dense", "csr"])
def test_a_view_of_an_anndata_on_the_gpu(form, cupy, cupy_sparse):
    matrix = sparse.csr_matrix(log_cells(120, 60))
    adata = anndata.AnnData(
        cupy.asarray(matrix.toarray()) if form == "dense" else cupy_sparse.csr_matrix(matrix)
    )
    Reference(matrix[10:90]).check(gpupca.pca(adata[10:90], 5), exact=True)


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int64, np.float16, ">f8", np.longdouble])
def test_any_type_of_number(dtype):
    matrix = cell_counts(90, 40, level=0).toarray().astype(dtype)
    Reference(matrix).check(gpupca.pca(matrix, 5, device="gpu"), exact=True)


def test_auto_leaves_a_gpu_that_computes_wrongly(monkeypatch):
    import gpupca.backend.cuda.backend as blas

    right = blas.add_dense_cross_product
    monkeypatch.setattr(blas, "add_dense_cross_product", lambda total, dense: right(total[1:, 1:], dense))
    monkeypatch.setattr(gpu_start, "_problems", {})
    monkeypatch.setattr(choose, "seconds_to_start", lambda: -10)
    assert gpupca.pca(structured(30, 10)).method.device == "cpu"
    with pytest.raises(gpupca.InputError, match="float16 products differ from NumPy's"):
        gpupca.pca(structured(30, 10), device="gpu")


@pytest.mark.parametrize("rank", [None, 30], ids=["filtered", "left to Lanczos"])
def test_a_covariance_too_large_to_decompose_in_full(rank, as_if_large, card_class):
    matrix = structured(1500, 1301) if rank is None else with_spectrum(1500, 1301, np.geomspace(50, 1, rank))
    result = gpupca.pca(matrix.astype(np.float32), 20, device="gpu", solver="covariance")
    Reference(matrix.astype(np.float32)).check(result)
    assert result.method.precision == "float16"
