"""What vst and logcpm both promise."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca.preprocess.normalize.logcpm import LogCpm
from gpupca.preprocess.normalize.vst import Vst
from tests.preprocess.bulk import LAYOUTS, factors, fitted, from_r, normalized

pytestmark = [
    pytest.mark.parametrize("kind", [Vst, LogCpm]),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]


@pytest.mark.parametrize("simulation", ["typical", "rising"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_storage_blocks_and_device_do_not_matter(kind, layout, simulation):
    counts = from_r(simulation)
    raw = LAYOUTS[layout](counts)
    assert_allclose(normalized(fitted(kind, raw), raw), normalized(fitted(kind, counts), counts), atol=1e-9)


def test_an_empty_sample_leaves_the_others_alone(kind):
    counts = from_r("typical")
    with_empty = np.insert(counts, 2, 0, axis=0)
    values = normalized(fitted(kind, with_empty), with_empty)
    assert_allclose(np.delete(values, 2, axis=0), normalized(fitted(kind, counts), counts), atol=1e-9)
    assert_allclose(values[2], values.min())


def test_a_sample_is_treated_alike_alone_and_after_pickling(kind):
    counts = from_r("typical")
    rule = fitted(kind, counts)
    assert_allclose(normalized(pickle.loads(pickle.dumps(rule)), counts[3:4]), normalized(rule, counts)[3:4])


def test_factors_hold_with_fewer_genes_in_another_order(kind):
    counts = from_r("typical")
    rule, kept = fitted(kind, counts), np.random.default_rng(0).permutation(counts.shape[1])[:1100]
    assert_allclose(factors(rule.for_genes(kept), counts[:, kept]), factors(rule, counts), rtol=0.04)


def test_genes_that_the_reference_lacks_are_enough_to_go_on(kind):
    counts = from_r("shallow")
    rule = fitted(kind, counts)
    kept = np.flatnonzero(rule.reference == 0)
    assert np.isfinite(normalized(rule.for_genes(kept), counts[:, kept])).all()


@pytest.mark.parametrize("shape", [(2, 1), (2, 2), (3, 5), (12, 4), (5, 30), (40, 25)])
@pytest.mark.parametrize("mean", [0.7, 3, 1e3, 1e8])
def test_tiny_tables_give_finite_values_that_rise_with_the_counts(kind, shape, mean):
    counts = np.random.default_rng(1).negative_binomial(2, 2 / (2 + mean), shape).astype(float)
    counts[0, 0] += 1
    values = normalized(fitted(kind, counts), counts)
    assert np.isfinite(values).all()
    assert (np.diff(np.take_along_axis(values, counts.argsort(axis=1), axis=1)) >= 0).all()


@pytest.mark.parametrize("simulation", ["typical", "rising"])
def test_a_saved_result_places_its_own_samples_where_they_were(kind, simulation, device, tmp_path):
    counts = pd.DataFrame(from_r(simulation)).add_prefix("gene")
    result = gpupca.pca(counts, normalize=kind.name, top_genes=300, device=device)
    result.save(tmp_path / "pca.h5ad")
    projected = gpupca.load(tmp_path / "pca.h5ad").transform(counts.iloc[:3, ::-1], device=device)
    assert_allclose(projected, result.scores[:3], atol=1e-8)


@pytest.mark.parametrize("simulation", ["typical", "rising"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_gap_in_new_samples_is_named(kind, simulation, bad):
    counts = pd.DataFrame(from_r(simulation)).add_prefix("gene")
    result = gpupca.pca(counts, normalize=kind.name)
    counts.iloc[1, 17] = bad
    with pytest.raises(gpupca.InputError, match="gene17"):
        result.transform(counts)
