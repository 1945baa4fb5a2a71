import json
import shutil
import subprocess
from dataclasses import replace

import pandas as pd
import pytest

from gpupca.quality.results import ReferenceSamples
from gpupca.report import multiqc
from gpupca.report.folder import strict_json, write_folder
from tests.report.contents import make_content, make_marked_up_content


def test_users_text_is_escaped():
    text = strict_json(multiqc.sections(make_marked_up_content()))
    assert "&lt;img" in text
    assert "<img" not in text


def test_cells_give_a_sample_of_points_and_no_sample_rows():
    sections = multiqc.sections(make_content(5_000, cells=True))
    assert "samples" not in sections
    assert len(sections["scores"]["data"][0]) == 2_000


def test_new_samples_are_drawn_over_the_reference_in_its_colours():
    content = make_content()
    labels = pd.Series(["brain", "lung"] * 6, dtype="category", name="tissue")
    content = replace(content, reference=ReferenceSamples("old.h5ad", content.pca.scores, labels))
    points = multiqc.sections(content)["scores"]["data"][0]
    assert list(points) == ["reference", *content.pca.samples.index]
    assert points["s1"][0]["color"] == points["reference"][1]["color"] != points["s0"][0]["color"]


@pytest.mark.skipif(not shutil.which("multiqc"), reason="multiqc is not on PATH")
def test_real_multiqc_renders_every_section(tmp_path):
    content = make_content(
        names=["s0", "ko", "ko_trimmed", "wt.sample1", "wt.sample2", "a/x", "b/x", "y.bam"]
    )
    write_folder(content, tmp_path)
    subprocess.run(["multiqc", "--strict", "--no-version-check", "--no-ai", "."], cwd=tmp_path, check=True)
    assert "s0 lies far from its group." in (tmp_path / "multiqc_report.html").read_text(encoding="utf-8")
    data = json.loads((tmp_path / "multiqc_data/multiqc_data.json").read_text(encoding="utf-8"))
    plots = data["report_plot_data"]
    points = {point["name"]: point["x"] for point in plots["gpupca_scores_plot"]["datasets"][0]["points"]}
    assert points == pytest.approx(
        dict(zip(content.pca.samples.index, content.pca.scores[:, 0], strict=True))
    )
    assert not plots["gpupca_scores_plot"]["datasets"][0]["layout"]["xaxis"]["ticksuffix"]
    assert sorted(plots["gpupca_variance_plot"]["datasets"][0]["cats"][0]["data"]) == [6.25, 12.5, 25, 50]
    statuses = pd.read_csv(tmp_path / "multiqc_data/multiqc_general_stats.txt", sep="\t", index_col=0).iloc[
        :, 0
    ]
    assert (len(statuses), statuses["s0"], statuses["ko"], statuses["y"]) == (12, "fail", "pass", "pass")
