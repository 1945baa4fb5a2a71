"""What people compute from their samples, and save beside them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gpupca.errors import InputError
from tests.io.columns.studies import as_fpkm, random_titles, study
from tests.io.reading import as_frame, assert_holds, csv_text, read, write

COUNTS = study(np.random.default_rng(3), 1500)
FPKM = as_fpkm(COUNTS)
LOGS = np.log2((COUNTS + 0.5) / COUNTS.sum() * 1e6).round(4)
CONTROL, TREATED = FPKM.iloc[:, :3].mean(axis=1), FPKM.iloc[:, 3:].mean(axis=1)
RATIO = (TREATED + 0.01) / (CONTROL + 0.01)
T, P = stats.ttest_ind(LOGS.iloc[:, 3:], LOGS.iloc[:, :3], axis=1)
CHANGE, MEAN = np.log2(RATIO), np.log2((2**LOGS).mean(axis=1))
RESULTS = {
    "edgeR": {"logFC": CHANGE, "logCPM": MEAN, "F": T**2, "PValue": P},
    "limma": {"logFC": CHANGE, "AveExpr": LOGS.mean(axis=1), "t": T, "P.Value": P, "B": -np.log(P) - 6},
    "DESeq": {"baseMeanA": CONTROL * 9.1, "baseMeanB": TREATED * 9.1, "foldChange": RATIO, "pval": P},
    "Cuffdiff": {"value_1": CONTROL, "value_2": TREATED, "test_stat": T, "p_value": P},
}


def opened(table, **options):
    return read(table, orient_frames=True, **options)


@pytest.mark.parametrize("samples", [COUNTS, FPKM, LOGS], ids=["counts", "fpkm", "logs"])
@pytest.mark.parametrize("program", ["edgeR", "limma", "DESeq"])
def test_results_are_set_aside_beside_any_unit(program, samples):
    assert_holds(opened(samples.assign(**RESULTS[program])), samples)


@pytest.mark.parametrize("program", RESULTS)
def test_results_alone_are_refused(program):
    with pytest.raises(InputError, match="holds test results, not samples"):
        opened(pd.DataFrame(RESULTS[program]))


def test_two_samples_beside_a_test_are_read_if_the_sheet_names_them():
    pair = COUNTS.iloc[:, [0, 3]]
    assert_holds(opened(pair.assign(pvalue=P), sample_sheet=pd.DataFrame({"id": pair.columns})), pair)


@pytest.mark.parametrize(
    ("title", "n_samples"), [("Detection Pval", 2), ("Detection Pval", 6), ("p-value", 6)]
)
def test_a_sample_is_no_statistic_of_its_own_p_value(title, n_samples, tmp_path):
    signals = (FPKM.iloc[:, :n_samples] + 50).round(3)
    pairs = [(column, (1 - column.rank(pct=True)).rename(title)) for _, column in signals.items()]
    table = pd.concat([column for pair in pairs for column in pair], axis=1)
    assert_holds(read(write(tmp_path / "array.csv", csv_text(table))), signals)


@pytest.mark.parametrize("samples", [FPKM, LOGS], ids=["fpkm", "logs"])
def test_measures_of_variation_under_any_title(samples):
    columns = [
        RATIO,
        RATIO.where(RATIO > 1, -1 / RATIO),
        samples.std(axis=1) / samples.mean(axis=1),
        samples.max(axis=1) - samples.min(axis=1),
    ]
    for column in columns:
        assert_holds(opened(samples.assign(zzz=column.round(4))), samples)


def test_the_sd_of_an_unknown_group_is_no_sample():
    rng = np.random.default_rng(0)
    samples = as_fpkm(study(rng, 1500, random_titles(rng, 16)))
    with pytest.raises(InputError, match=r"samples or annotations: zzz\."):
        opened(samples.assign(zzz=samples.iloc[:, ::2].std(axis=1).round(3)))


def test_whole_numbers_that_never_reach_zero_are_no_shallow_sample():
    counts = COUNTS.mul(np.arange(len(COUNTS)) % 20 > 0, axis=0)
    assert_holds(opened(counts.assign(zzz=np.random.default_rng(0).geometric(0.9, len(counts)))), counts)


def test_logs_of_the_samples_are_another_measure():
    logs = np.log2(FPKM + 1).round(3)
    table = FPKM.join(logs.add_suffix("_t"))
    assert_holds(opened(table), FPKM)
    assert_holds(opened(table, layer="t"), logs)


def test_measures_in_titles_without_a_separator():
    assert_holds(opened(FPKM.add_suffix("FPKM").join(COUNTS.add_suffix("Counts"))), COUNTS)


def test_unique_and_total_reads_are_one_sample(tmp_path):
    reads = COUNTS.iloc[:, 0]
    columns = {"RPKM": FPKM.iloc[:, 0], "Total gene reads": reads, "Unique gene reads": reads * 9 // 10}
    found = as_frame(read(write(tmp_path / "liver.csv", csv_text(pd.DataFrame(columns)))))
    assert list(found) == ["liver"]
    np.testing.assert_array_equal(found["liver"], reads)
