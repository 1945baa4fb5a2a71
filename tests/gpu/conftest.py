import pytest

from gpupca.backend.gpu_start import gpu_problem


@pytest.fixture(autouse=True)
def cupy():
    if problem := gpu_problem():
        pytest.skip(problem)
    import cupy

    return cupy


@pytest.fixture(params=["quick float64", "slow float64"])
def card_class(request, monkeypatch):
    """Whichever card is present takes the path of each class."""
    is_quick = request.param == "quick float64"
    monkeypatch.setattr("gpupca.backend.cuda.backend.has_quick_float64", lambda gpu: is_quick)


@pytest.fixture
def cupy_sparse():
    import cupyx.scipy.sparse

    return cupyx.scipy.sparse
