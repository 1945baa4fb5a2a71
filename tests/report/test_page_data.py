import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gpupca.quality.gene_sets import GeneSetScores, LeaningSet
from gpupca.quality.results import Check
from gpupca.report import page
from gpupca.report.page_data import page_data
from tests.report.contents import MARKUP, make_content, with_assessment


def test_sampled_points_keep_their_names_scores_and_flags():
    content = make_content(90_000)
    data = page_data(content)
    rows = [int(name[1:]) for name in data["names"]]
    assert (len(rows), data["total"]) == (30_000, 90_000)
    assert [data["names"][row] for row in data["flagged"]] == ["s0"]
    np.testing.assert_allclose(np.transpose(data["scores"]), content.pca.scores[rows], rtol=5e-4)
    assert data["columns"][0]["codes"] == [row % 2 for row in rows]


def test_page_stays_small_with_long_names_and_many_columns():
    n, rng = 20_000, np.random.default_rng(0)
    sheet = {f"column{i}": rng.random(n) for i in range(100)}
    content = make_content(n, n_comps=50, names=[f"{row}{'肝' * 150}" for row in range(n)], sheet=sheet)
    content = with_assessment(content, covariates=content.pca.samples)
    content = replace(content, sums=content, expression=pd.DataFrame(sheet))
    assert len(page.render(content).encode()) < 15e6


def test_columns_beyond_the_limit_are_counted(monkeypatch):
    monkeypatch.setattr("gpupca.report.page_data._BYTES", 0)
    assert "4 columns can be found only in samples.tsv" in page.render(make_content())


def test_a_group_named_like_our_column_keeps_its_own_values():
    group, _, cluster, *_ = page_data(make_content(group="cluster"))["columns"]
    assert (group["name"], group["levels"][0]["name"]) == ("sheet_cluster", "liver")
    assert (cluster["name"], cluster["levels"][0]["name"]) == ("cluster", "1")


def test_identifying_columns_stay_out_of_the_page():
    html = page.render(make_content(sheet={"patient": [f"Surname{row}" for row in range(12)]}))
    assert "Surname" not in html


def test_the_banner_is_not_green_if_the_labels_were_not_checked():
    checks = (Check("outlier", "pass", ""), Check("mislabel", "not_testable", ""))
    assert 'class="banner not_testable"' in page.render(
        with_assessment(make_content(), checks=checks, findings=())
    )


@pytest.mark.parametrize(("groups", "axes"), [(("tissue",), (0, 2)), (("tissue", "age"), (2, 3))])
def test_the_plot_opens_on_one_cited_component_for_each_group(groups, axes):
    assert page_data(with_assessment(make_content(), groups=groups, pcs=(3, 4)))["opening"]["pcs"] == axes


def test_gene_sets_are_listed_by_the_end_that_they_lean_on():
    leaning = [
        LeaningSet(pc, name, end, 20, 0.5, 9.0, 1e-4, ("G1", "G2"))
        for pc, name, end in [(1, "down", "negative"), (1, MARKUP, "positive"), (2, "second", "negative")]
    ]
    scores = GeneSetScores("sets.gmt", 50, 900, 4, tuple(leaning), "Sets were tested.")
    html = page.render(replace(make_content(), gene_sets=scores))
    rows = re.findall(r">(\w+ PC\d)</th>\s*<td>(.{4})", html)
    assert rows == [("positive PC1", "&lt;"), ("negative PC1", "down"), ("negative PC2", "seco")]
    assert "Sets were tested." in html
    assert "none leans" in page.render(replace(make_content(), gene_sets=replace(scores, leaning=())))
