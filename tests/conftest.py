import pytest

from gpupca.backend.gpu_start import gpu_problem


@pytest.fixture(params=["cpu", "strict", *(["gpu"] if gpu_problem() is None else [])])
def device(request, monkeypatch):
    """The `device` keyword for every device present, and for a strict stand-in for any second device."""
    if request.param != "strict":
        return request.param
    from tests.strict_backend import Strict

    monkeypatch.setattr("gpupca.pipeline.engine.choose_backend", lambda resources, **_: Strict(resources))
    return "cpu"


@pytest.fixture
def as_if_large(monkeypatch):
    """Small matrices take the paths of large ones: rough products, compiled kernels, sparse genes."""
    monkeypatch.setattr("gpupca.solvers.solve._SMALL_ENTRIES", 0)
    monkeypatch.setattr("gpupca.backend.base._WORTH_COMPILING", 0)
    monkeypatch.setattr("gpupca.backend.choose._WORTH_NUMBA", 0)
