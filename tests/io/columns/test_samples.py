"""Which columns are samples, in text, workbooks and data frames alike."""

import numpy as np
import pandas as pd
import pytest

from gpupca.errors import InputError
from gpupca.messages import recording
from tests.io.columns.studies import SAMPLES, as_fpkm, extra_columns, study
from tests.io.reading import assert_holds, csv_text, read, write

COUNTS = study(np.random.default_rng(0), 200)
FPKM = as_fpkm(COUNTS)
EXTRA = extra_columns(np.random.default_rng(1), COUNTS)
SHEET = pd.DataFrame({"sample": SAMPLES, "arm": list("xxxyyy")})
DESEQ2 = pd.DataFrame(
    {
        "baseMean": EXTRA["normalised mean"],
        "log2FoldChange": EXTRA["log change"],
        "lfcSE": EXTRA["standard error"],
        "stat": EXTRA["statistic"],
        "pvalue": EXTRA["p"],
        "padj": np.minimum(3 * EXTRA["p"], 1),
    }
)


@pytest.fixture(params=["text", "workbook", "frame"])
def opened(request, tmp_path):
    def open_table(table, **options):
        if request.param == "frame":
            return read(table, orient_frames=True, **options)
        if request.param == "text":
            return read(write(tmp_path / "table.csv", csv_text(table)), **options)
        table.to_excel(tmp_path / "table.xlsx")
        return read(tmp_path / "table.xlsx", **options)

    return open_table


@pytest.mark.parametrize("sheet", [None, SHEET])
def test_test_results_beside_counts_are_set_aside_and_named(opened, sheet):
    with recording() as notes:
        dataset = opened(DESEQ2.round(6).join(COUNTS), sample_sheet=sheet)
    assert_holds(dataset, COUNTS)
    assert list(dataset.genes) == list(DESEQ2)
    assert any("baseMean, log2FoldChange, lfcSE, stat, pvalue, padj" in note for note in notes)


def test_test_results_alone_are_named_as_such(opened):
    limma = {"logFC": "log change", "AveExpr": "log mean", "t": "statistic", "P.Value": "p", "adj.P.Val": "p"}
    for results in (DESEQ2, pd.DataFrame({title: EXTRA[key] for title, key in limma.items()})):
        with pytest.raises(InputError, match="holds test results, not samples"):
            opened(results)


def test_summaries_of_fractional_samples(opened):
    extra = extra_columns(np.random.default_rng(1), FPKM)
    table = FPKM.assign(u=extra["group mean"], v=extra["sd"], w=extra["median"])
    assert_holds(opened(table), FPKM)


def test_copies_and_mixtures_of_samples_are_samples(opened):
    table = COUNTS.assign(
        again=COUNTS["ctrl_1"], tainted=(0.7 * COUNTS["ctrl_2"] + 0.3 * COUNTS["drug_2"]).round()
    )
    assert_holds(opened(table), table)


def test_the_sheet_makes_a_sample_of_any_column_and_need_not_list_all(opened):
    table = COUNTS.assign(End=COUNTS["drug_1"] + 1, odd=EXTRA["chromosome"])
    sheet = pd.DataFrame({"sample": [*SAMPLES[1:], "End", "odd"]})
    assert_holds(opened(table, sample_sheet=sheet), table)


def test_divided_evidence_stops_and_samples_settles_it(opened):
    table = COUNTS.assign(other=FPKM["ctrl_1"])
    with pytest.raises(InputError, match=r"samples or annotations: other\. Name the samples in `samples`"):
        opened(table)
    assert_holds(opened(table, samples=["ctrl_*", *SAMPLES[3:]]), COUNTS)
    assert_holds(opened(table, samples="*"), table)
    assert_holds(opened(table, sample_sheet=SHEET), COUNTS)
    with pytest.raises(InputError, match="matches 'durg_1'"):
        opened(table, samples=["ctrl_*", "durg_1"])


def test_two_sets_of_columns_that_could_each_be_the_samples(opened):
    with pytest.raises(InputError, match="`samples`"):
        opened(COUNTS.join(FPKM.set_axis(list("uvwxyz"), axis=1)))


def test_samples_picks_rows_of_other_inputs():
    assert_holds(read(COUNTS.T, samples=["drug_?", "ctrl_2"]), COUNTS.iloc[:, [1, 3, 4, 5]])
    assert list(read(np.eye(4), samples=[0, 2]).samples.index) == [0, 2]
    assert list(read(pd.DataFrame(np.eye(3), ["a[1]", "a1", "b"]), samples="a[1]").samples.index) == ["a[1]"]
    with pytest.raises(InputError, match="names or patterns"):
        read(COUNTS.T, samples=[True, False])


@pytest.mark.parametrize("place", [0, 77, 200])
def test_a_total_row_under_any_name(opened, place):
    table = pd.concat([COUNTS[:place], COUNTS.sum().to_frame("all reads").T, COUNTS[place:]])
    with recording() as notes:
        assert_holds(opened(table), COUNTS)
    assert "summary rows all reads" in notes[-1]


def test_summaries_among_samples_in_rows(opened):
    assert_holds(opened(COUNTS.assign(u=EXTRA["sum"], v=EXTRA["entrez"]).T), COUNTS)


@pytest.mark.parametrize(
    ("counts", "other", "layer"),
    [
        ("{}_count", "{}_FPKM", "fpkm"),
        ("raw.{}", "scaled.{}", "scaled"),
        ("{}", "{} (TPM)", "TPM"),
        ("{}_readcount", "{}_norm_count", "norm_count"),
    ],
)
def test_counts_come_first_among_measures(opened, counts, other, layer):
    table = FPKM.rename(columns=other.format).join(COUNTS.rename(columns=counts.format))
    with recording() as notes:
        dataset = opened(table, sample_sheet=SHEET)
    assert_holds(dataset, COUNTS)
    assert dataset.samples["arm"].tolist() == list("xxxyyy")
    assert any("2 columns for each sample" in note for note in notes)
    assert_holds(opened(table, layer=layer), FPKM)
    with pytest.raises(InputError, match=f"(?i)one of: .*{layer}"):
        opened(table, layer="cpm")


def test_confidence_limits_and_detection_p_values_are_no_samples(opened):
    limits = [FPKM.add_suffix("_FPKM"), (FPKM / 2).add_suffix("_conf_lo"), (FPKM * 2).add_suffix("_conf_hi")]
    assert_holds(opened(pd.concat(limits, axis=1).sort_index(axis=1)), FPKM)
    detection = (1 / (1 + FPKM / 100)).round(4)
    for titles in ([f"{name}.Detection Pval" for name in SAMPLES], ["Detection Pval"] * 6):
        table = pd.concat([FPKM, detection.set_axis(titles, axis=1)], axis=1)
        assert_holds(opened(table.iloc[:, np.arange(12).reshape(2, 6).T.ravel()]), FPKM)


def test_a_design_is_not_taken_for_measures(opened):
    for titles in (
        ["p1_pre", "p2_pre", "p3_pre", "p1_post", "p2_post", "p3_post"],
        [f"{s}_count" for s in SAMPLES],
    ):
        table = COUNTS.set_axis(titles, axis=1)
        assert_holds(opened(table), table)


def test_files_of_one_sample_with_several_measures(tmp_path):
    columns = {
        name: pd.DataFrame({"FPKM": FPKM[name], "cov": EXTRA["gc"], "read_count": COUNTS[name]})
        for name in SAMPLES
    }
    paths = [write(tmp_path / f"{name}.csv", csv_text(table)) for name, table in columns.items()]
    assert_holds(read(paths), COUNTS)
    assert_holds(read(paths, layer="FPKM"), FPKM)
    assert_holds(read(paths, samples="ctrl*"), COUNTS.iloc[:, :3])
    for path in paths:
        table = pd.DataFrame({f"{path.stem}_FPKM": FPKM[path.stem], f"{path.stem}_TPM": 2 * FPKM[path.stem]})
        write(path, csv_text(table))
    assert_holds(read(paths), FPKM)


def test_long_form_is_pivoted_or_named(opened):
    long = COUNTS.reset_index().melt("gene_id", var_name="library", value_name="count").set_index("gene_id")
    long = long.assign(arm=long["library"].str[:4], cpm=long["count"] / 8)
    assert_holds(dataset := opened(long), COUNTS)
    assert dataset.samples.to_dict("list") == {"arm": ["ctrl"] * 3 + ["drug"] * 3}
    assert_holds(opened(long, layer="cpm"), COUNTS / 8)
    for faulty in (long.iloc[1:], long.drop(columns="library")):
        with pytest.raises(InputError, match=r"is in long form.*Pivot it"):
            opened(faulty)


def test_repeated_genes_are_not_long_form(opened):
    table = pd.concat([COUNTS[:50], COUNTS[50:100].set_axis(COUNTS.index[:50])]).assign(
        spot=["a"] * 50 + ["b"] * 50
    )
    assert_holds(opened(table), table[SAMPLES])


def test_words_among_numbers_are_a_fault_only_in_a_sample(opened):
    table = COUNTS.assign(where=[*EXTRA["chromosome"][:-2], "X", "MT"]).astype({"ctrl_2": object})
    assert_holds(opened(table), COUNTS)
    table.iloc[150, 1] = "n.d."
    with pytest.raises(InputError, match=r"'ctrl_2'.*'n\.d\.'"):
        opened(table)


def test_row_numbers_with_gaps_give_way_to_the_ids(opened):
    assert_holds(opened(COUNTS.reset_index().set_axis(np.arange(3, 603, 3))), COUNTS)


def test_hundreds_of_cells_keep_their_odd_ones_and_lose_their_annotations():
    rng = np.random.default_rng(0)
    means = rng.lognormal(-2, 1.5, (500, 1)) * rng.lognormal(0, 1.5, 400)
    names = ["".join(rng.choice(list("ACGT"), 16)) for _ in range(400)]
    cells = pd.DataFrame(rng.poisson(means), study(rng, 500).index, names)
    table = cells.assign(u=rng.integers(1, 10**5, 500), v=cells.mean(axis=1))
    assert_holds(read(table, orient_frames=True), cells)


def test_a_row_of_words_in_every_sample_does_not_leave_annotations_as_the_samples(opened):
    table = COUNTS.astype(object).assign(u=EXTRA["position"], v=EXTRA["position"] + EXTRA["length"])
    table.iloc[150, :6] = "n.d."
    with pytest.raises(InputError, match=r"'n\.d\.'"):
        opened(table)


def test_a_test_statistic_is_not_taken_for_a_shuffled_sample(opened):
    results = {"logCPM": EXTRA["log mean"], "F": EXTRA["statistic"] ** 2, "PValue": EXTRA["p"]}
    assert_holds(opened(FPKM.assign(**results)), FPKM)


def test_results_of_several_comparisons(opened):
    results = pd.concat([DESEQ2.iloc[:, 1:].add_prefix(f"{name}_") for name in ("AvB", "AvC", "BvC")], axis=1)
    assert_holds(opened(COUNTS.join(results)), COUNTS)
    with pytest.raises(InputError, match="holds test results"):
        opened(results)


def test_two_samples_outnumbered_by_ids_and_positions(opened):
    samples = COUNTS.iloc[:, [0, 4]].set_axis(["wild", "mutant"], axis=1)
    numbers = {
        "uu": EXTRA["entrez"],
        "vv": EXTRA["position"],
        "ww": EXTRA["position"] + 900,
        "xx": EXTRA["chromosome"],
    }
    assert_holds(opened(samples.assign(**numbers)), samples)


def test_a_bare_measure_beside_samples(opened):
    assert_holds(opened(FPKM.assign(TPM=1.7 * FPKM.iloc[:, :4].mean(axis=1))), FPKM)
    pasted = COUNTS.iloc[:, :3].set_axis(["count", "count.1", "count.2"], axis=1)
    assert_holds(opened(pasted), pasted)


def test_fractions_at_the_end_of_a_count_table_describe_the_samples(opened):
    quality = [7.1, 8.4, 9.2, 6.6, 8.0, 7.7]
    dataset = opened(COUNTS.T.assign(RIN=quality))
    assert_holds(dataset, COUNTS)
    assert dataset.samples["RIN"].tolist() == quality


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("factor", [1e200, 1e-200, 0, np.inf])
def test_extreme_values_are_left_to_later_steps(factor):
    table = (FPKM + 1) * factor
    assert_holds(read(table, orient_frames=True), table)
