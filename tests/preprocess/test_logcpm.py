import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from gpupca.preprocess.normalize.logcpm import LogCpm
from tests.preprocess.bulk import SIMULATIONS, STUDIES, factors, fitted, from_r, normalized, table


@pytest.mark.parametrize("simulation", SIMULATIONS)
def test_simulations_agree_with_edger(simulation):
    counts = from_r(simulation)
    rule = fitted(LogCpm, counts)
    assert_allclose(factors(rule, counts) / counts.sum(axis=1), from_r(simulation, "tmm"), rtol=1e-8)
    assert_allclose(normalized(rule, counts)[:, :40], from_r(simulation, "logcpm"), atol=1e-7)


@pytest.mark.parametrize("study", STUDIES)
def test_studies_agree_with_edger(study):
    counts = table(STUDIES[study])
    rule = fitted(LogCpm, counts)
    totals, _, tmm = table(f"reference/{study}_factors.csv")
    assert_allclose(factors(rule, counts), totals * tmm, rtol=1e-6)
    if study in ("airway", "pasilla"):
        expected = table(f"reference/{study}_logcpm_first200.csv")
        assert_allclose(normalized(rule, counts)[:, :200], expected, atol=1e-5)


def tmm_by_ranks(sample, reference):
    both = (sample > 0) & (reference > 0)
    ours, theirs = sample[both] / sample.sum(), reference[both] / reference.sum()
    ratios, kept = np.log2(ours / theirs), True
    for values, trim in ((ratios, 0.3), (np.log2(ours) + np.log2(theirs), 0.05)):
        ranks, cut = stats.rankdata(values), int(len(values) * trim)
        kept &= (ranks >= cut + 1) & (ranks <= len(values) - cut)
    variances = (1 - ours) / sample[both] + (1 - theirs) / reference[both]
    return 2 ** np.average(ratios[kept], weights=1 / variances[kept]) if kept.any() else 1


@pytest.mark.parametrize("n_genes", [8, 21, 300])
def test_tied_genes_share_their_mean_rank(n_genes):
    reference, *samples = np.random.default_rng(n_genes).poisson(1.5, (200, n_genes)).astype(float)
    expected = [tmm_by_ranks(sample, reference) * sample.sum() for sample in samples]
    assert_allclose(factors(LogCpm(reference), np.array(samples)), expected, rtol=1e-12)


def test_the_best_covered_sample_is_the_reference_when_quartiles_are_zero():
    counts = np.kron(np.eye(6), np.ones(10)) * np.array([[1], [2], [9], [3], [4], [5]])
    assert_allclose(fitted(LogCpm, counts).reference, counts[2])
