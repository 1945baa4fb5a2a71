"""Subspace iteration, which a GPU uses on a covariance that it holds, against LAPACK."""

import numpy as np
import pytest

from gpupca.backend.limits import Resources
from gpupca.pipeline import engine
from gpupca.solvers.certificate import StoppingCriteria
from gpupca.solvers.eigenpairs import filtered_eigenpairs, random_block

SIZE = 300
RANKS = np.arange(1, SIZE + 1)
GOAL = StoppingCriteria(n_pairs=10, n_vectors=16, tolerance=1e-6, seed=0, patience=25, step_seconds=1)


def solved(spectrum, device):
    axes = np.linalg.qr(np.random.default_rng(1).normal(size=(SIZE, SIZE)))[0]
    backend = engine.choose_backend(Resources(device), cpu_seconds=0)
    with backend.activate():
        square = backend.asarray(axes * spectrum @ axes.T)
        found = filtered_eigenpairs(square.__matmul__, random_block(SIZE, 24, 0, backend), GOAL, backend)
        return found and (found.values, backend.to_host(found.vectors), axes)


@pytest.mark.parametrize(
    "spectrum",
    [1 / RANKS, 1e30 / RANKS**3, 1e-30 * 0.98**RANKS, np.where(RANKS <= 3, 1000 / RANKS, 0.97**RANKS)],
    ids=["gentle", "steep and huge", "flat and tiny", "a few far above the rest"],
)
def test_it_finds_the_leading_pairs(spectrum, device):
    values, vectors, axes = solved(spectrum, device)
    np.testing.assert_allclose(values[:10], spectrum[:10], rtol=1e-8)
    signs = np.sign(np.diag(axes.T @ vectors))[:10]
    assert np.linalg.norm(vectors[:, :10] * signs - axes[:, :10], axis=0).max() < 2e-6


@pytest.mark.parametrize("spectrum", [(RANKS <= 12) / RANKS, 1 - 1e-7 * RANKS**2], ids=["zeros", "a cluster"])
def test_it_gives_up_where_lanczos_is_needed(spectrum, device):
    assert solved(spectrum, device) is None
