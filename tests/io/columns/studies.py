"""Small simulated studies, and the columns that people add to them."""

import numpy as np
import pandas as pd

SAMPLES = ["ctrl_1", "ctrl_2", "ctrl_3", "drug_1", "drug_2", "drug_3"]


def study(rng, n_genes=400, samples=SAMPLES):
    """Counts with genes in rows, in two groups."""
    means = rng.lognormal(rng.uniform(3, 6), rng.uniform(1.2, 2.2), (n_genes, 1))
    changed = rng.lognormal(0, 1, (n_genes, 1)) ** (rng.random((n_genes, 1)) < 0.2)
    is_treated = np.arange(len(samples)) >= len(samples) // 2
    means = means * changed**is_treated * rng.uniform(0.6, 1.5, len(samples))
    genes = pd.Index([f"ENSG{number:011}" for number in range(n_genes)], name="gene_id")
    return pd.DataFrame(rng.negative_binomial(20, 20 / (20 + means)), genes, list(samples))


def as_fpkm(counts):
    lengths = np.random.default_rng(0).lognormal(0.7, 0.6, (len(counts), 1))
    return (counts / counts.sum().clip(lower=1) * 1e6 / lengths).round(3)


def random_titles(rng, n):
    return ["".join(rng.choice(list("bdfhjklmnpqrstvwz"), 8)) for _ in range(n)]


def extra_columns(rng, table):
    """Annotations, test results and summaries of the samples."""
    n, half = len(table), table.shape[1] // 2
    first, second = table.iloc[:, :half], table.iloc[:, half:]
    change = np.log2((second.mean(axis=1) + 1) / (first.mean(axis=1) + 1))
    return {
        "entrez": rng.integers(1, 10**5, n),
        "chromosome": rng.integers(1, 23, n),
        "position": rng.integers(10**4, 2 * 10**8, n),
        "length": rng.lognormal(7.5, 0.7, n).round(),
        "gc": rng.normal(45, 7, n).round(2),
        "flag": rng.integers(0, 2, n),
        "constant": np.ones(n),
        "row": np.arange(n),
        "p": rng.random(n) ** 2,
        "log change": change.round(4),
        "statistic": (change / rng.uniform(0.2, 0.4, n)).round(4),
        "standard error": rng.uniform(0.2, 0.4, n).round(4),
        "change": (2**change).round(4),
        "mean": table.mean(axis=1).round(2),
        "rounded mean": table.mean(axis=1).round(),
        "group mean": first.mean(axis=1).round(3),
        "mean of some": table.iloc[:, ::2].mean(axis=1).round(3),
        "normalised mean": (table / table.sum() * table.sum().mean()).mean(axis=1).round(3),
        "log mean": np.log2(table.mean(axis=1) + 0.5).round(3),
        "sum": table.sum(axis=1),
        "median": table.median(axis=1),
        "maximum": table.max(axis=1),
        "sd": table.std(axis=1).round(3),
        "group sd": second.std(axis=1).round(3),
        "variance": table.var(axis=1),
    }


def ruined_samples(rng, counts):
    counts = counts.to_numpy()
    return {
        "shuffled": rng.permutation(counts),
        "few reads": rng.binomial(counts, 0.01),
        "very few reads": rng.binomial(counts, 300 / counts.sum()),
        "empty": 0 * counts,
        "noisy": (counts * rng.lognormal(0, 1.5, len(counts))).round(),
        "few reads, shuffled": rng.permutation(rng.binomial(counts, 0.01)),
        "dropouts": counts * (rng.random(len(counts)) < 0.4),
    }
