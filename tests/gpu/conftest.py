import pytest

from gpupca.backend.gpu_start import gpu_problem


@pytest.fixture(autouse=True)
def cupy():
    if problem := gpu_problem():
        pytest.skip(problem)
    import cupy

    return cupy
