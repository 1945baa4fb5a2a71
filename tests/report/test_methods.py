from dataclasses import replace

import pytest

import gpupca
from gpupca import simulate
from gpupca.report.methods import methods_paragraph
from tests.report import contents
from tests.report.contents import METHOD, make_content, with_assessment


@pytest.mark.parametrize(
    ("changes", "said", "unsaid"),
    [
        ({}, "the 60 of 1,000 genes with the highest variance, centred but not scaled", "clipped"),
        ({}, "with “tissue” as the group, covered outliers", "sex"),
        ({"n_input_genes": 60, "batch_key": "lane"}, "all 60 genes", "lane"),
        ({"gene_selection": "pearson", "batch_key": "lane"}, "within the levels of “lane”", "removed"),
        ({"scale": True, "max_value": 10}, "unit variance, with values clipped at ±10", "not scaled"),
        ({"solver": "randomized", "hardware": "NVIDIA H100"}, "convergence (float64, NVIDIA H100)", "Gram"),
        ({"n_given_genes": 200}, "the 60 of 200 listed genes with the highest variance", "1,000"),
        ({"n_given_genes": 60, "gene_selection": "given"}, "a given list of 60 of 1,000 genes", "highest"),
        ({"target_sum": 1e4}, "That total was 10,000.", "removed"),
    ],
)
def test_the_settings_are_stated(changes, said, unsaid):
    content = make_content()
    paragraph = methods_paragraph(
        replace(content, pca=replace(content.pca, method=replace(METHOD, **changes)))
    )
    assert said in paragraph
    assert unsaid not in paragraph


@pytest.mark.parametrize(
    ("content", "said", "unsaid"),
    [
        (
            contents.make_paired_content(),
            "“tissue” and “day” as the groups and “donor” as the subject",
            "guessed",
        ),
        (with_assessment(make_content(), group_guessed=True), "guessed", "subject"),
        (replace(make_content(), seed=7), "seed 7", "reference"),
        (contents.make_reference_content(), "1 sample onto the principal components of 30", "Ward"),
        (
            contents.make_corrected_content(),
            "checks did not use, the effect of “day” was removed",
            "reference",
        ),
        (contents.make_cell_content(), "the same “donor” were summed into 6 samples", "mitochondrial"),
        (contents.make_lone_content(), "1 sample was read", "variance"),
    ],
)
def test_each_kind_of_run_is_described(content, said, unsaid):
    paragraph = methods_paragraph(content)
    assert said in paragraph
    assert unsaid not in paragraph


def test_a_real_run_states_what_was_left_out():
    counts, sheet = simulate.study()
    counts[counts.columns[1]] //= 1000
    options = {"exclude": [counts.columns[0]], "min_counts": 50_000, "exclude_genes": [counts.index[5]]}
    paragraph = methods_paragraph(gpupca.qc(counts, sample_sheet=sheet, group="tissue", **options).evaluation)
    for fact in ("analysis of 34 samples", counts.columns[0], "1 of 35 expression profiles", counts.index[5]):
        assert fact in paragraph
    assert "50000" in paragraph.replace(",", "")
