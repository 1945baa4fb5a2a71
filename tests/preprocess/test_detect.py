from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpupca.blocks.sources import DenseSource, Source
from gpupca.io.dataset import ReadOptions
from gpupca.io.inputs import open_dataset
from gpupca.preprocess.values.detect import are_cells, detect
from gpupca.preprocess.values.row_sample import RowSample
from tests.matrices import cell_counts
from tests.preprocess.bulk import STUDIES, bulk_counts, source_of, table, z_scores
from tests.shared_data import shared

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def verdict(values):
    source = values if isinstance(values, Source) else source_of(values)
    sample = RowSample.from_source(source)
    found = detect(sample)
    return "in doubt" if found.in_doubt else found.kind, are_cells(sample, found.kind, source.shape[0])


def per_total(counts, total=1e6):
    return counts / counts.sum(axis=1, keepdims=True) * total


def noise(counts, low, high):
    return np.random.default_rng(0).uniform(low, high, counts.shape)


def fpkm(counts):
    return per_total(counts) / np.random.default_rng(0).lognormal(0.7, 0.6, counts.shape[1])


BULK_COPIES = {
    "counts": ("counts", lambda x: x),
    "some estimated": (
        "counts",
        lambda x: np.where(noise(x, 0, 1) < 0.5, x, x * noise(x, 0.8, 1.2)).round(3),
    ),
    "length-scaled": ("counts", lambda x: x * noise(x, 0.8, 1.2)),
    "jittered": ("counts", lambda x: x + noise(x, 0, 1)),
    "cpm": ("abundance", per_total),
    "rounded cpm": ("abundance", lambda x: per_total(x).round(1)),
    "filtered cpm": ("abundance", lambda x: per_total(x)[:, x.mean(axis=0) > 50][:, ::2]),
    "tpm": ("abundance", lambda x: per_total(fpkm(x)).round(2)),
    "fpkm": ("abundance", fpkm),
    "proportions": ("abundance", lambda x: per_total(x, 1)),
    "log2": ("logged", lambda x: np.log2(x + 1)),
    "log2 to a decimal": ("logged", lambda x: np.log2(x + 1).round(1)),
    "log2 to a whole": ("logged", lambda x: np.log2(x + 1).round()),
    "log2 of a deep pool": ("logged", lambda x: np.log2(x * noise(x, 0, 1) ** 8 * (2**29 / x.max()) + 1)),
    "log2 with traces": ("logged", lambda x: np.log2(x + 1) + noise(x, 0, 1e-20)),
    "log10": ("logged", lambda x: np.log10(x + 1)),
    "log tpm": ("logged", lambda x: np.log2(per_total(fpkm(x)) + 1).round(2)),
    "log cpm": ("logged", lambda x: np.log2(per_total(x + 0.5) / 10)),
    "log intensities": ("logged", lambda x: np.log2(x + 1) + 18),
    "centred": ("scaled", lambda x: np.log2(x + 1) - np.log2(x + 1).mean(axis=0)),
    "z-scores": ("scaled", lambda x: z_scores(np.log2(x + 1))),
    "z-scored counts": ("scaled", z_scores),
}
CELL_COPIES = {
    "counts": ("counts", lambda x: x),
    "decontaminated": ("counts", lambda x: x * noise(x, 0.7, 1)),
    "per 10,000": ("abundance", lambda x: per_total(x, 1e4)),
    "per 20": ("abundance", lambda x: per_total(x, 20)),
    "lognorm": ("logged", lambda x: np.log1p(per_total(x, 1e4))),
    "lognorm to a decimal": ("logged", lambda x: np.log1p(per_total(x, 1e3)).round(1)),
    "log2, mostly whole": ("logged", lambda x: np.log2(x + 1)),
    "z-scores": ("scaled", lambda x: z_scores(np.log1p(per_total(x, 1e4))).clip(max=10)),
}


@pytest.fixture(scope="module", params=["simulated", "pasilla"])
def bulk(request):
    return bulk_counts(10, 12_000)[0] if request.param == "simulated" else table(STUDIES[request.param])


@pytest.fixture(scope="module", params=["simulated", "pbmc3k"])
def cells(request):
    if request.param == "simulated":
        return cell_counts(400, 4000).toarray()
    counts = pytest.importorskip("anndata").read_h5ad(shared("singlecell/pbmc3k_counts.h5ad")).X
    return counts[:300, counts.getnnz(axis=0) > 20].toarray()


@pytest.mark.parametrize("copy", BULK_COPIES)
def test_copies_of_bulk_counts(bulk, copy):
    kind, make = BULK_COPIES[copy]
    assert verdict(make(bulk)) == (kind, False)


@pytest.mark.parametrize("copy", CELL_COPIES)
def test_copies_of_cell_counts_in_either_storage(cells, copy):
    kind, make = CELL_COPIES[copy]
    values = make(cells).astype(np.float32)
    assert verdict(values) == verdict(sparse.csr_array(values)) == (kind, True)


@pytest.mark.parametrize("n_samples", [3, 20])
def test_pseudobulk_is_bulk(cells, n_samples):
    assert verdict(np.array([cells[i::n_samples].sum(axis=0) for i in range(n_samples)])) == ("counts", False)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "counts") for name in STUDIES.values()),
        ("formats/salmon/salmon.merged.gene_counts.tsv", "counts"),
        ("tissues/human5_fpkm.csv.gz", "abundance"),
        ("tissues/encode_human_mouse_log2.csv.gz", "logged"),
        ("bladder/bladder_rma.csv.gz", "logged"),
    ],
)
def test_published_bulk_tables(name, kind):
    assert verdict(table(name)) == (kind, False)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("10x/v3_filtered_feature_bc_matrix.h5", "counts"),
        ("h5ad/current_pancreas_50obs.h5ad", "logged"),
        ("h5ad/legacy_pbmc68k_reduced.h5ad", "scaled"),
    ],
)
def test_published_cells(name, kind):
    assert verdict(open_dataset(shared(f"formats/{name}"), ReadOptions()).matrix) == (kind, True)


def test_shallow_bulk_with_many_silent_genes_is_bulk():
    counts, _ = bulk_counts(384, 6000, level=1.5)
    assert verdict(sparse.csr_array(np.hstack([counts, np.zeros((384, 12_000))]))) == ("counts", False)


def test_deeply_read_cells_are_told_by_their_dropouts():
    counts, _ = bulk_counts(96, 8000)
    assert verdict(counts * (noise(counts, 0, 1) < 0.4)) == ("counts", True)


def test_thousands_of_rows_with_many_molecules_are_still_cells():
    counts = cell_counts(25, 30_000, level=-2.2).toarray()
    counts[:, :100] += 700
    assert verdict(sparse.vstack([sparse.csr_array(counts)] * 100, format="csr")) == ("counts", True)


@pytest.mark.parametrize("level", [-2, 0])
def test_small_panels_of_cells(level):
    assert verdict(cell_counts(2000, 100, level=level).toarray()) == ("counts", True)


def test_cells_are_found_among_empty_droplets():
    empty = sparse.csr_array((200_000, 3000), dtype=np.float32)
    logged = cell_counts(1500, 3000).log1p()
    assert verdict(sparse.vstack([empty, logged, empty], format="csr")) == ("logged", True)


def test_mtcars_is_not_expression():
    cars = pd.read_csv(Path(__file__).parents[1] / "data" / "mtcars.csv", index_col=0).to_numpy()
    assert verdict(cars) == ("other", False)


@pytest.mark.parametrize("copy", ["counts", "tpm", "log2", "z-scores"])
def test_missing_values_are_ignored(copy):
    kind, make = BULK_COPIES[copy]
    values = make(bulk_counts(10, 12_000)[0])
    values[noise(values, 0, 1) < 0.02], values[0, 0], values[3] = np.nan, np.inf, np.nan
    assert verdict(values) == (kind, False)


@pytest.mark.parametrize("value", [0, np.nan, 1, 0.5, -1])
@pytest.mark.parametrize("shape", [(1, 1), (1, 80), (3, 80)])
def test_constant_matrices_are_bulk_and_raise_no_warning(value, shape):
    assert verdict(np.full(shape, value))[1] is False


@pytest.mark.parametrize(("alignment", "most_reads"), [(1, 8), (4000, 1)])
def test_little_of_a_large_source_is_read(alignment, most_reads):
    reads, row = [], bulk_counts(1, 20_000)[0] * 1000

    class Watched(DenseSource):
        def read(self, start, stop):
            reads.append((start, stop))
            return super().read(start, stop)

    source = Watched(np.broadcast_to(row, (1_000_000, 20_000)))
    source.alignment = alignment
    assert verdict(source) == ("counts", False)
    assert len(reads) <= most_reads
    assert sum(stop - start for start, stop in reads) < 50
    assert all(start % alignment == 0 for start, _ in reads)


def test_a_panel_of_fpkm_that_varies_between_tissues_is_not_counts():
    random = np.random.default_rng(0)
    panel = random.lognormal(2, 1.5, 300) * random.lognormal(0, 1.5, (15, 300))
    assert verdict(panel.round(2)) == ("abundance", False)
