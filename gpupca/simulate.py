"""Simulated RNA-seq studies: two with planted faults, and clean ones of any size."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

# What `study` plants: the samples that each kind of finding should name.
PLANTED: dict[str, tuple[str, ...]] = {
    "mislabel": ("kidney_04", "liver_08"),
    "outlier": ("brain_07",),
    "batch_effect": (),
}


@dataclass(frozen=True)
class Variation:
    """How replicates differ. Spreads are standard deviations of natural logarithms."""

    noise: float = 0.2  # of each gene, between replicates
    programs: float = 0.1  # of each gene, through a few programs that many genes follow together
    quality: float = 0.08  # of the noise itself, between samples
    depth: float = 1000  # mean count of a gene
    depth_spread: float = 0.25


def expression_levels(
    sheet: pd.DataFrame,
    effects: Mapping[str, float],
    n_genes: int,
    variation: Variation,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw log levels (n_samples, n_genes) for the samples of a sheet.

    Each label of a column in `effects` moves a fifth of the genes.
    """
    n_samples = len(sheet)
    levels = np.tile(rng.normal(0, 1.8, n_genes), (n_samples, 1))
    for column, size in effects.items():
        codes, labels = pd.factorize(sheet[column])
        shape = (len(labels), n_genes)
        levels += (rng.laplace(0, size / np.sqrt(2), shape) * (rng.random(shape) < 0.2))[codes]
    weights = 1 / np.arange(1, 6)
    activity = rng.normal(size=(n_samples, len(weights))) * weights / np.linalg.norm(weights)
    levels += variation.programs * activity @ rng.laplace(0, 1 / np.sqrt(2), (len(weights), n_genes))
    spread = rng.lognormal(0, variation.quality, (n_samples, 1)) * rng.lognormal(0, 0.4, n_genes)
    return levels + variation.noise * spread * rng.normal(size=levels.shape)


def sequence(levels: np.ndarray, variation: Variation, rng: np.random.Generator) -> np.ndarray:
    """Draw Poisson counts (n_samples, n_genes) for these log levels, from libraries of differing depth."""
    amounts = np.exp(levels)
    depths = variation.depth * rng.lognormal(0, variation.depth_spread, (len(levels), 1))
    return rng.poisson(depths * amounts / amounts.mean(axis=1, keepdims=True))


def study(seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Counts (genes x samples) and sheet of 12 kidneys, brains and livers each, with PLANTED's faults."""
    rng = np.random.default_rng(seed)
    sheet = pd.DataFrame(
        [
            (f"{tissue}_{i + 1:02}", tissue, f"run{i % 2 + 1}", ("female", "male")[i // 2 % 2])
            for tissue in ("kidney", "brain", "liver")
            for i in range(12)
        ],
        columns=["sample", "tissue", "batch", "sex"],
    )
    variation = Variation()
    levels = expression_levels(sheet, {"tissue": 1.6, "batch": 0.55}, 6000, variation, rng)
    symbols = ["XIST", "RPS4Y1", "DDX3Y", "KDM5D", "UTY", "EIF1AY", "USP9Y"]
    expressed = (sheet[["sex"]].to_numpy() == "female") == (np.array(symbols) == "XIST")
    levels[:, : len(symbols)] = rng.normal(np.where(expressed, 2, -6), variation.noise)
    outlier = np.flatnonzero(sheet["sample"].isin(PLANTED["outlier"]))
    swapped = np.flatnonzero(sheet["sample"].isin(PLANTED["mislabel"]))
    levels[outlier] += rng.normal(0, 0.9, levels.shape[1])
    levels[swapped] = levels[swapped[::-1]]
    return _count_table(sequence(levels, variation, rng), sheet, symbols), sheet


def paired_study(seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Counts and sheet of 8 patients before and after a treatment. The two samples of P3 are swapped."""
    rng = np.random.default_rng(seed)
    rows = [(f"P{i}_{time}", f"P{i}", time) for i in range(1, 9) for time in ("before", "after")]
    sheet = pd.DataFrame(rows, columns=["sample", "patient", "time"])
    levels = expression_levels(sheet, {"patient": 0.8, "time": 0.5}, 6000, Variation(), rng)
    levels[[4, 5]] = levels[[5, 4]]
    return _count_table(sequence(levels, Variation(), rng), sheet, []), sheet


def clean_cohort(n_samples: int, seed: int, n_genes: int = 3000) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Counts and sheet without a fault. The seed draws the design, the effects and the variation."""
    rng = np.random.default_rng([n_samples, seed])
    n_groups = int(rng.integers(1, min(8, n_samples // 3) + 1))
    position = np.arange(n_samples)
    effects = {"group": float(rng.choice([0.1, 0.4, 0.8, 1.6]))}
    if n_groups > 1 and rng.random() < 0.25:  # paired: each donor gives one sample to every group
        sheet = pd.DataFrame({"group": position % n_groups, "donor": position // n_groups})
        effects["donor"] = rng.uniform(0.2, 0.8)
    else:
        sizes = 2 + rng.multinomial(n_samples - 2 * n_groups, rng.dirichlet(np.full(n_groups, 2)))
        sheet = pd.DataFrame({"group": np.repeat(np.arange(n_groups), sizes)})
    sheet = sheet.astype(str).radd(list(sheet.columns))  # labels such as "group0"
    sheet.insert(0, "sample", [f"s{i + 1}" for i in position])
    noise = np.exp(rng.uniform(np.log(0.05), np.log(0.5)))
    variation = Variation(
        noise=noise,
        programs=noise * rng.uniform(0, 0.8),
        quality=rng.uniform(0, 0.2),
        depth=np.exp(rng.uniform(np.log(100), np.log(3000))),
        depth_spread=rng.uniform(0.1, 0.5),
    )
    levels = expression_levels(sheet, effects, n_genes, variation, rng)
    return _count_table(sequence(levels, variation, rng), sheet, []), sheet


def _count_table(counts: np.ndarray, sheet: pd.DataFrame, symbols: list[str]) -> pd.DataFrame:
    genes = symbols + [f"SIM{i + 1:04}" for i in range(counts.shape[1] - len(symbols))]
    return pd.DataFrame(counts.T, index=pd.Index(genes, name="gene"), columns=sheet["sample"].tolist())
