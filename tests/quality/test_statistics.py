import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial import distance

from gpupca.quality.checks.batches import _beyond_group, cramers_v
from gpupca.quality.clusters import _silhouettes
from gpupca.quality.components import associate
from gpupca.quality.statistics import adjusted_rand, squared_distances


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_associations_equal_scipys_tests(rng):
    labels, age = np.arange(30) % 3, rng.normal(size=30)
    scores = rng.normal(size=(30, 2)) + np.c_[labels, age]
    age[4] = np.nan
    found = associate(scores, pd.DataFrame({"label": pd.Categorical(labels), "age": age}))
    lines = [stats.linregress(np.delete(age, 4), np.delete(pc, 4)) for pc in scores.T]
    p = [stats.f_oneway(*(pc[labels == k] for k in range(3))).pvalue for pc in scores.T]
    expected = stats.false_discovery_control(p + [line.pvalue for line in lines])
    np.testing.assert_allclose([a.q for a in found], expected)
    assert (found[3].covariate, found[3].pc) == ("age", 2)
    assert found[3].r2 == pytest.approx(1 - (1 - lines[1].rvalue ** 2) * 28 / 27)


def test_batch_test_equals_nested_least_squares(rng):
    groups, batches = rng.integers(3, size=40), rng.integers(4, size=40)
    scores = rng.normal(size=(40, 2)) + np.c_[groups, batches]
    designs = np.eye(3)[groups], np.c_[np.eye(3)[groups], np.eye(4)[batches, 1:]]
    reduced, full = (np.linalg.lstsq(design, scores)[1] for design in designs)
    expected = stats.f.sf((reduced - full) / 3 / (full / 34), 3, 34)
    np.testing.assert_allclose(_beyond_group(scores, batches, groups)[1], expected)


def test_rand_index_and_silhouettes_equal_scikit_learns(rng):
    metrics = pytest.importorskip("sklearn.metrics")
    points, first = rng.normal(size=(50, 3)), np.r_[4, rng.integers(4, size=49)]
    second = np.where(rng.random(50) < 0.7, first, 0)
    assert adjusted_rand(first, second) == pytest.approx(metrics.adjusted_rand_score(first, second))
    widths = _silhouettes(distance.cdist(points, points), first)
    np.testing.assert_allclose(widths, metrics.silhouette_samples(points, first))


def test_distances_survive_a_large_offset(rng):
    points = (1e4 + rng.normal(size=(6, 100))).astype("f4")
    expected = distance.cdist(points, points, "sqeuclidean")
    np.testing.assert_allclose(squared_distances(points, points), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("table", "v"), [([[5, 5], [5, 5]], 0), ([[2, 1], [1, 2]], 0), ([[9, 0], [0, 9]], 1)]
)
def test_cramers_v(table, v):
    assert cramers_v(np.array(table)) == pytest.approx(v)
