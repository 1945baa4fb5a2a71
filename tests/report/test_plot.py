"""`PCAResult.plot`, and the result in a notebook."""

import pickle
import weakref
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import gpupca
from gpupca.errors import InputError

NAMES = [f"s{row}" for row in range(12)]
COUNTS = pd.DataFrame(np.random.default_rng(0).poisson(20, (12, 40)), NAMES, [f"G{i}" for i in range(40)])
SHEET = pd.DataFrame(
    {"tissue": ["lung", "liver"] * 6, "day": ["d10", "d2", "d1"] * 4, "age": np.arange(12.0)}, NAMES
)
METRICS = pd.DataFrame(
    {"cluster": [1] * 8 + [2] * 4, "status": ["warn", *["pass"] * 11], "depth": 1.5}, NAMES
)
OPTIONS = {"sample_sheet": SHEET, "normalize": "lognorm", "target_sum": 100, "top_genes": 10, "scale": True}


@pytest.fixture(scope="module")
def result():
    return replace(gpupca.pca(COUNTS, 4, **OPTIONS), metrics=METRICS)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_chosen_components_are_drawn_by_level(result, ax):
    assert result.plot("tissue", pcs=(3, 1), ax=ax) is ax
    assert (ax.get_xlabel()[:3], ax.get_ylabel()[:3], legend(ax)) == ("PC3", "PC1", ["liver", "lung"])
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), result.scores[1::2, [2, 0]])


def test_numbers_get_a_gradient_and_a_named_series_is_aligned(result, ax):
    result.plot(SHEET["age"][::-1], ax=ax)
    np.testing.assert_array_equal(ax.collections[0].get_array(), SHEET["age"])
    assert ax.figure.axes[1].get_ylabel() == "age"


def test_missing_labels_are_drawn_too(result, ax):
    result.plot(["_a", None] * 6, ax=ax)
    assert legend(ax) == ["_a", "(missing)"]
    assert [len(points.get_offsets()) for points in ax.collections] == [6, 6]


def test_shapes_follow_a_second_column(result, ax):
    result.plot("tissue", shape="day", ax=ax)
    assert legend(ax) == ["liver", "lung", "", "day", "d1", "d2", "d10"]
    liver_d1, liver_d2, _, lung_d1, *_ = ax.collections
    np.testing.assert_array_equal(liver_d1.get_offsets(), result.scores[[5, 11], :2])
    outlines = [points.get_paths()[0].vertices.tolist() for points in (liver_d1, lung_d1, liver_d2)]
    assert outlines[0] == outlines[1] != outlines[2]


def test_shapes_share_one_gradient(result, ax):
    result.plot("age", shape="tissue", ax=ax)
    assert [points.get_clim() for points in ax.collections] == [(0, 11), (0, 11)]


@pytest.mark.parametrize(
    ("label", "written"),
    [
        (True, dict(enumerate(NAMES))),
        (False, {}),
        ("flagged", {0: "s0"}),
        ("s3", {3: "s3"}),
        (["s3", "s1"], {1: "s1", 3: "s3"}),
        (SHEET["age"][::-1] > 10, {11: "s11"}),
        ([False] * 11 + [True], {11: "s11"}),
        ("day", dict(enumerate(SHEET["day"]))),
    ],
)
def test_labels(result, ax, label, written):
    result.plot(label=label, ax=ax)
    assert {text.xy: text.get_text() for text in ax.texts} == {
        tuple(result.scores[row, :2]): text for row, text in written.items()
    }


@pytest.mark.parametrize(("color", "levels"), [("cluster", ["1", "2"]), ("status", ["pass", "warn"])])
def test_metrics_survive_saving_but_not_projecting(result, ax, tmp_path, color, levels):
    result.save(tmp_path / "pca.h5ad")
    assert legend(gpupca.load(tmp_path / "pca.h5ad").plot(color, ax=ax)) == levels
    with pytest.raises(InputError, match="Only a result of `qc`"):
        result.project(COUNTS).plot(color, ax=ax)


@pytest.mark.parametrize("used", [True, False])
def test_any_gene_gives_its_normalised_values(result, ax, used, caplog):
    gene = COUNTS.columns[COUNTS.columns.isin(result.genes.index) == used][0]
    projected = result.project(COUNTS, exclude=["s0"])
    caplog.clear()
    projected.plot(gene, ax=ax)
    expected = np.log1p(100 * COUNTS[gene] / COUNTS.sum(axis=1))[1:]
    np.testing.assert_allclose(ax.collections[0].get_array(), expected, rtol=1e-6)
    assert (ax.figure.axes[1].get_ylabel(), caplog.messages) == (gene, [])


def test_a_result_of_qc_is_coloured_by_a_symbol_from_its_file(tmp_path, ax):
    table = COUNTS.T.rename_axis("gene_id")
    table.insert(0, "gene_name", ["TWICE", "TWICE", *table.index[2:].str.replace("G", "SYM")])
    table.to_csv(tmp_path / "counts.csv")
    result = gpupca.qc(tmp_path / "counts.csv", sample_sheet=SHEET, normalize="log2").result
    result.plot("SYM7", shape="status", ax=ax)
    shades = np.concatenate([points.get_array() for points in ax.collections])
    np.testing.assert_allclose(np.sort(shades), np.sort(np.log2(COUNTS["G7"] + 1)))
    with pytest.raises(InputError, match=r"2 genes are called 'TWICE'.*G0, G1"):
        result.plot("TWICE", ax=ax)


def test_a_gene_is_not_read_from_data_that_have_changed(ax):
    counts = COUNTS.copy()
    result = gpupca.pca(counts, 4, **OPTIONS)
    counts.iloc[:] = counts.to_numpy()[::-1]
    with pytest.raises(InputError, match="the input has changed"):
        result.plot("G1", ax=ax)


def test_a_result_keeps_no_large_input_alive_and_pickles_none(result, ax, monkeypatch):
    assert pickle.loads(pickle.dumps(result.project(COUNTS))).origin is None
    monkeypatch.setattr("gpupca.api.result._MOST_VALUES_KEPT", 100)
    counts = COUNTS.copy()
    projected, alive = result.project(counts), weakref.ref(counts)
    projected.plot("G1", ax=ax)
    del counts
    assert alive() is None
    with pytest.raises(InputError, match=r"no longer has.*result\.project\(data\)"):
        projected.plot("G1", ax=ax)


@pytest.mark.parametrize("own_axes", [True, False])
def test_a_long_legend_is_whole_in_the_saved_figure(tmp_path, own_axes):
    result = gpupca.pca(np.random.default_rng(0).normal(size=(80, 3)))
    levels = [f"cell type {row % (6 if own_axes else 40)} of the gut" for row in range(80)]
    ax = result.plot(levels, shape=np.arange(80) % 3, ax=pyplot.subplots()[1] if own_axes else None)
    ax.figure.savefig(tmp_path / "pca.png")
    box = ax.get_legend().get_window_extent()
    pyplot.close(ax.figure)
    assert all(ax.figure.bbox.contains(*corner) for corner in box.corners())
    assert ax.get_window_extent().width > 350


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"color": "organ"}, "no column 'organ'.*tissue, day, age.*no such gene"),
        ({"color": [1, 2]}, "each of 12 samples"),
        ({"shape": "G1"}, "shape: no column 'G1'"),
        ({"label": ["s1", "s99"]}, "no sample s99"),
        ({"label": "organ"}, "label: no column 'organ'"),
        ({"pcs": (0, 1)}, "from 1 to 4"),
        ({"pcs": (1, 5)}, "from 1 to 4"),
        ({"pcs": 2}, "two numbers"),
    ],
)
def test_bad_options_are_explained(result, ax, options, message):
    with pytest.raises(InputError, match=message):
        result.plot(ax=ax, **options)


@pytest.mark.parametrize(
    ("options", "message"), [({"shape": range(501)}, "12 shapes"), ({"label": True}, "500")]
)
def test_too_many_shapes_or_labels_are_refused(ax, options, message):
    with pytest.raises(InputError, match=message):
        gpupca.pca(np.random.default_rng(0).normal(size=(501, 3))).plot(ax=ax, **options)


def test_a_notebook_shows_a_small_summary_with_text_kept_as_text():
    values = pd.DataFrame({"<b>": [0.5, 2.5, 4.5], "G2": [1.5, 1, 0.5], "G3": [0, 0.1, 0]}, index=list("abc"))
    html = gpupca.pca(values, 1)._repr_html_()
    assert "3 samples · 3 of 3 genes · 1 component" in html
    assert html.index("99.9%") < html.index("&lt;b&gt;") < html.index("G2")
    assert len(html) < 2000


def test_a_gene_is_read_again_from_another_folder_and_without_an_excluded_subject(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    COUNTS.T.rename_axis("gene").to_csv("counts.csv")
    SHEET.to_csv("sheet.csv")
    report = gpupca.qc("counts.csv", sample_sheet="sheet.csv", subject="day", exclude="d2", normalize="log2")
    monkeypatch.chdir(tmp_path.parent)
    colors = report.result.plot(color="G3", ax=Figure().add_subplot()).collections[0].get_array()
    np.testing.assert_allclose(np.sort(colors), np.sort(np.log2(COUNTS["G3"][SHEET["day"] != "d2"] + 1)))
