from xml.etree import ElementTree

import pandas as pd
import pytest

from gpupca.report import display
from gpupca.report.figures import save_figures
from tests.report import contents
from tests.report.contents import make_content


def saved_texts(content, folder):
    save_figures(content, folder, ["svg"])
    return [
        text for text in ElementTree.parse(folder / "gpupca_pca.svg").getroot().itertext() if text.strip()
    ]


def test_the_figure_shows_the_cited_components_and_both_groups(tmp_path):
    texts = saved_texts(contents.make_paired_content(), tmp_path)
    assert {"PC1 (50.0%)", "PC3 (12.5%)", "s0"} <= set(texts)
    assert texts[-7:] == ["tissue", "liver", "lung", "day", "day 1", "day 2", "day 10"]


def test_the_figure_shows_the_reference(tmp_path):
    assert saved_texts(contents.make_reference_content(), tmp_path)[-3:] == ["heart", "liver", "lung"]


def test_a_lone_sample_has_no_figures(tmp_path):
    save_figures(contents.make_lone_content(), tmp_path, ["svg"])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("column", "order"),
    [
        (pd.Series(["T10", "t2", "", "T1", None]), ["T1", "t2", "T10", "(missing)"]),
        (pd.Series(["0.5", "-1", "10", "0.25", "-2"]), ["-2", "-1", "0.25", "0.5", "10"]),
        (
            pd.Series(["high", "low"], dtype=pd.CategoricalDtype(["low", "mid", "high"], True)),
            ["low", "high"],
        ),
    ],
)
def test_legends_are_sorted(column, order):
    codes, labels = display.sorted_levels(column)
    assert labels == order
    assert [labels[code] for code in codes] == [
        value or "(missing)" for value in column.astype(object).fillna("")
    ]


def test_users_text_stays_text_in_saved_figures(tmp_path):
    texts = set(
        saved_texts(make_content(names=["$a_$\x01<b>"], group=r"$\x$", levels=("$1 $2", "b")), tmp_path)
    )
    assert {"$a_$ <b>", r"$\x$", "$1 $2"} <= texts


def test_rare_levels_share_one_colour():
    common = [f"level{i:02}" for i in range(display.MOST_LEVELS)]
    codes, levels = display.color_levels(pd.Series(["a rare one", *common, *common]))
    assert [levels[code][0] for code in codes] == ["(other)", *common, *common]


def test_dendrogram_joins_the_leaves_where_the_heatmap_puts_them():
    distances = make_content().assessment.distances
    leaves, positions, heights = display.dendrogram(distances)
    lowest = heights[:, 1].argmin()
    first, second = leaves[positions[lowest, [0, 3]].astype(int)]
    assert distances.matrix[first, second] == distances.matrix[distances.matrix > 0].min()
