import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gpupca
from gpupca.messages import recording
from gpupca.preprocess.normalize import vst
from gpupca.preprocess.normalize.vst import Vst, gene_dispersions
from tests.preprocess.bulk import (
    SIMULATIONS,
    STUDIES,
    bulk_counts,
    factors,
    fitted,
    from_r,
    matrix_of,
    normalized,
    table,
)
from tests.shared_data import shared


def fitted_with_notes(counts):
    with recording() as notes:
        return fitted(Vst, counts), " ".join(notes)


@pytest.mark.parametrize("simulation", SIMULATIONS)
def test_simulations_agree_with_deseq2(simulation):
    counts, is_local = from_r(simulation), simulation == "rising"
    rule, notes = fitted_with_notes(counts)
    assert_allclose(factors(rule, counts), from_r(simulation, "size_factor"), rtol=1e-8)
    assert_allclose(
        normalized(rule, counts)[:, :40], from_r(simulation, "vst"), atol=0.15 if is_local else 0.02
    )
    assert "smooth local trend" in notes if is_local else not notes


@pytest.mark.parametrize("study", STUDIES)
def test_studies_agree_with_deseq2(study):
    counts = table(STUDIES[study])
    expected = json.loads(shared(f"reference/{study}_deseq2.json").read_text())
    rule = fitted(Vst, counts)
    assert_allclose(factors(rule, counts), table(f"reference/{study}_factors.csv")[1], rtol=1e-8)
    if expected["fitType"] == "parametric":
        a, b, q = expected["asymptDisp"], expected["extraPois"], counts / factors(rule, counts)[:, None]
        values = np.log2((1 + b + 2 * a * q + 2 * np.sqrt(a * q * (1 + b + a * q))) / (4 * a))
        assert_allclose(normalized(rule, counts), values, atol=0.02)
    result = gpupca.pca(counts, 5, normalize="vst", top_genes=500)
    assert_allclose(result.variance_ratio, expected["variance_ratio"][:5], atol=0.003)
    for ours, theirs in zip(result.scores.T, table(f"reference/{study}_plotpca_scores.csv"), strict=True):
        assert abs(np.corrcoef(ours, theirs)[0, 1]) > 0.999


def test_gene_dispersions_maximise_the_adjusted_likelihood():
    counts, depths = bulk_counts(30, 12, level=5)
    for gene, estimate in zip(counts.T, gene_dispersions(counts, depths), strict=True):
        means = depths * np.mean(gene / depths)

        def loss(alpha, gene=gene, means=means):
            likelihood = stats.nbinom.logpmf(gene, 1 / alpha, 1 / (1 + alpha * means)).sum()
            return np.log(np.sum(means / (1 + alpha * means))) / 2 - likelihood

        best = optimize.minimize_scalar(loss, bounds=(1e-4, 5), options={"xatol": 1e-8})
        assert loss(estimate) - best.fun < 1e-4 + 1e-6 * gene.sum()


@pytest.mark.parametrize(("spared", "cause"), [(0, "Every gene has a zero"), (4, "All but 4 of the genes")])
def test_size_factors_find_the_depth_when_genes_have_zeros(spared, cause):
    counts, depths = bulk_counts(12, 3000)
    holed = np.argsort(counts.min(axis=0))[: 3000 - spared]
    counts[np.random.default_rng(0).integers(12, size=len(holed)), holed] = 0
    rule, notes = fitted_with_notes(counts)
    assert_allclose(factors(rule, counts), depths / stats.gmean(depths), rtol=0.05)
    assert cause in notes


def test_a_nearly_empty_sample_does_not_spoil_the_others_factors():
    counts, depths = bulk_counts(8, 3000)
    counts[0] = np.arange(3000) < 3
    ratios = (factors(fitted(Vst, counts), counts) / depths)[1:]
    assert_allclose(ratios, ratios.mean(), rtol=0.03)


def test_an_empty_sample_gets_factor_1():
    counts = np.vstack([from_r("panel"), np.zeros(150)])
    assert_allclose(factors(fitted(Vst, counts), counts), [*from_r("panel", "size_factor"), 1])


def test_fractional_counts_are_rounded_as_for_deseq2():
    counts = from_r("typical")
    estimated = np.abs(counts + np.random.default_rng(0).uniform(-0.4, 0.4, counts.shape))
    assert_allclose(normalized(fitted(Vst, estimated), estimated), normalized(fitted(Vst, counts), counts))


def test_values_that_all_round_to_zero_are_refused():
    with pytest.raises(gpupca.InputError, match="rounds to 0"):
        fitted(Vst, np.full((4, 100), 0.01))


@pytest.mark.parametrize("weights", [[1, 1, 1], [0, 1, 0]])
def test_samples_without_variation_get_a_fixed_dispersion(weights):
    rule, notes = fitted_with_notes(np.outer(weights, from_r("panel")[0]))
    assert "a dispersion of 0.01" in notes
    assert rule.asymptotic_dispersion == 0.01


def test_a_subset_of_many_samples_gives_the_same_trend(monkeypatch):
    counts, _ = bulk_counts(160, 1500)
    whole, part = matrix_of(counts), matrix_of(counts)
    expected = normalized(fitted(Vst, whole), counts)
    monkeypatch.setattr(vst, "TREND_SAMPLES", 80)
    rule, notes = fitted_with_notes(part)
    assert "80 of the 160 samples" in notes
    assert part.log == whole.log
    assert_allclose(normalized(rule, counts), expected, atol=0.1)


def test_the_local_curve_goes_on_rising_past_its_grid():
    counts = from_r("rising")
    rule = fitted(Vst, counts)
    counts[0, :4] = [1e9, 1e10, 1e11, 1e12]
    assert (np.diff(normalized(rule, counts)[0, :4]) > 0).all()
