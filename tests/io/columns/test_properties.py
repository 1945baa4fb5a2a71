"""Whatever is added to a table, and under whatever title, its samples are found or the reader stops."""

import numpy as np
import pandas as pd
import pytest

from gpupca.errors import InputError
from tests.io.columns.studies import SAMPLES, as_fpkm, extra_columns, random_titles, ruined_samples, study
from tests.io.reading import assert_holds, read
from tests.shared_data import shared

UNITS = {"counts": lambda counts: counts, "fpkm": as_fpkm, "log": lambda counts: np.log2(as_fpkm(counts) + 1)}


def read_or_ask(table, **options):
    try:
        return read(table, orient_frames=True, **options)
    except InputError as error:
        if "`samples`" not in str(error):
            raise
    return None


@pytest.mark.parametrize("with_sheet", [False, True])
@pytest.mark.parametrize(("unit", "least_read"), [("counts", 45), ("fpkm", 40), ("log", 30)])
def test_added_columns_never_change_the_samples_silently(unit, least_read, with_sheet):
    n_read = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        names = SAMPLES if seed % 2 else random_titles(rng, rng.integers(4, 13))
        samples = UNITS[unit](study(rng, samples=names))
        table, extras = samples.copy(), list(extra_columns(rng, samples).values())
        for title in random_titles(rng, rng.integers(1, 6)):
            table.insert(rng.integers(table.shape[1] + 1), title, extras.pop(rng.integers(len(extras))))
        dataset = read_or_ask(table, sample_sheet=pd.DataFrame({"id": names}) if with_sheet else None)
        if dataset is not None:
            assert_holds(dataset, samples)
            assert set(dataset.genes) == set(table) - set(names)
            n_read += 1
    assert n_read >= least_read  # or stopping always would pass


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("are_replicates", [False, True])
def test_a_ruined_sample_is_never_set_aside(unit, are_replicates):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        counts = study(rng, samples=SAMPLES if are_replicates else random_titles(rng, 6))
        victim = counts.columns[rng.integers(6)]
        for fault, column in ruined_samples(rng, counts[victim]).items():
            samples = UNITS[unit](counts.assign(**{victim: column}))
            dataset = read_or_ask(samples.assign(zzz=rng.integers(1, 23, len(counts))))
            if dataset is None:
                assert not are_replicates
                assert fault not in ("shuffled", "few reads", "empty")
            else:
                assert_holds(dataset, samples)


@pytest.mark.parametrize(
    "name",
    [
        "studies/chicken.csv.gz",
        "studies/kang_pb.csv.gz",
        "studies/montpick.csv.gz",
        "tissues/mouse5_counts.csv.gz",
        "tissues/human5_fpkm.csv.gz",
        "tissues/encode_human_mouse_log2.csv.gz",
    ],
)
def test_real_samples_are_kept_without_help_from_their_names(name):
    table = pd.read_csv(shared(name), index_col=0)
    table.columns = random_titles(np.random.default_rng(0), table.shape[1])
    assert_holds(read(table, orientation="genes-in-rows"), table)
