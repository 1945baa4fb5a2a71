"""Small inputs, and reading them back as plain data frames."""

import numpy as np
import pandas as pd

from gpupca.backend.arrays import Csr
from gpupca.io.dataset import ReadOptions
from gpupca.io.inputs import open_dataset


def counts(n_genes=6, samples=("a", "b", "c"), seed=0):
    """Genes in rows, as tables have them."""
    values = np.random.default_rng(seed).integers(0, 5000, (n_genes, len(samples)))
    return pd.DataFrame(values, [f"ENSG{number:011d}" for number in range(n_genes)], list(samples))


def read(data, **options):
    return open_dataset(data, ReadOptions(**options))


def dense(block):
    return block.to_scipy().toarray() if isinstance(block, Csr) else block


def as_frame(dataset):
    """Genes in rows."""
    values = dense(dataset.matrix.read(0, dataset.matrix.shape[0]))
    return pd.DataFrame(values.T, dataset.genes.index, dataset.samples.index)


def assert_holds(dataset, expected):
    found = as_frame(dataset)
    assert list(found.index) == list(expected.index)
    assert list(found.columns) == list(expected.columns)
    np.testing.assert_array_equal(found.to_numpy(float), expected.to_numpy(float))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def csv_text(frame, **options):
    return frame.to_csv(lineterminator="\n", **options)
