from dataclasses import replace

import pytest

from gpupca.report.methods import methods_paragraph
from tests.report import contents
from tests.report.contents import METHOD, make_content, with_assessment


@pytest.mark.parametrize(
    ("changes", "said", "unsaid"),
    [
        ({}, "the 60 of 1,000 genes with the highest variance. Genes were centred but not scaled", "clipped"),
        ({}, "with “tissue” as the group, covered outliers", "sex"),
        ({"n_input_genes": 60, "batch_key": "lane"}, "all 60 genes", "ranked"),
        ({"gene_selection": "pearson", "batch_key": "lane"}, "ranked within each level of “lane”", "removed"),
        ({"scale": True, "max_value": 10}, "unit variance, with values clipped at ±10", "not scaled"),
        ({"solver": "randomized", "hardware": "NVIDIA H100"}, "convergence (float64, NVIDIA H100)", "Gram"),
        (
            {"regress_out": ("lane", "RIN"), "preserve": ("tissue",)},
            "of “lane” and “RIN” was removed from each gene by least squares, preserving that of “tissue”",
            "second",
        ),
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
            "“tissue” and “day” as the group and “donor” as the subject",
            "guessed",
        ),
        (with_assessment(make_content(), group_guessed=True), "guessed", "subject"),
        (with_assessment(make_content(), n_informative=0), "seed 0", "Ward"),
        (contents.make_reference_content(), "1 sample onto the principal components of 30", "Ward"),
        (
            contents.make_corrected_content(),
            "checks did not use, the effect of “day” was removed",
            "reference",
        ),
        (contents.make_cell_content(), "the same “donor” were summed into 6 samples", "flag samples"),
        (contents.make_lone_content(), "1 sample was read", "variance"),
    ],
)
def test_each_kind_of_run_is_described(content, said, unsaid):
    paragraph = methods_paragraph(content)
    assert said in paragraph
    assert unsaid not in paragraph
