"""Public studies with their known faults put right, random cuts of them, and faults to plant in those."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Source:
    group: str
    subject: str | None = None
    sex: str | None = None
    files: tuple[str, str] | None = None  # matrix and sheet, if not studies/NAME.csv.gz and NAME_samples.csv
    faulty: tuple[str, ...] = ()  # samples that are left out


_BAD_YEAST = [f"WT_rep{i}" for i in (21, 22, 25, 28, 34, 36)] + [f"Snf2_rep{i:02}" for i in (6, 13, 25, 35)]
SOURCES = {
    "spaceflight": Source("condition"),
    "zebrafish": Source("treatment"),
    "tgf": Source("condition", "replicate"),
    "hormone_root": Source("treatment"),
    "hormone_shoot": Source("treatment"),
    "t47d": Source("treatment"),
    "fission": Source("minute", faulty=("wt_120_r2", "wt_180_r2")),
    "cerebellum": Source("time", sex="sex"),
    "prostate": Source("prepost", "patient"),
    "gtex": Source("tissue"),
    "montpick": Source("population", sex="gender", faulty=("NA12892", "NA12004")),
    "gse5859": Source("sex", sex="sex"),
    "chicken": Source("organ", faulty=("ERR2576380", "ERR2576431")),
    "kang_pb": Source("stim", "donor"),
    "airway": Source(
        "dex", "celltype", files=("airway/airway_rawcounts.csv.gz", "airway/airway_metadata.csv")
    ),
    "yeast48": Source(
        "genotype",
        files=("yeast48/yeast48_counts.tsv.gz", "yeast48/yeast48_samples.csv"),
        faulty=tuple(_BAD_YEAST),
    ),
    "bladder": Source("cancer", files=("bladder/bladder_rma.csv.gz", "bladder/bladder_samples.csv")),
    "mouse5": Source(
        "tissue", "strain", files=("tissues/mouse5_counts.csv.gz", "tissues/mouse5_counts_samples.csv")
    ),
    "human5": Source("tissue", files=("tissues/human5_fpkm.csv.gz", "tissues/human5_fpkm_samples.csv")),
}
MOST_GENES = 8000  # as in studies/, and to keep the trials quick


@dataclass(frozen=True, eq=False)
class Trial:
    values: pd.DataFrame  # genes x samples
    sheet: pd.DataFrame
    group: str
    subject: str | None = None
    planted: frozenset[str] = frozenset()

    @property
    def labels(self) -> pd.Series:
        return self.sheet[self.group]

    @property
    def is_counts(self) -> bool:
        return bool((self.values.dtypes == np.int64).all())

    @property
    def is_logged(self) -> bool:
        return bool(self.values.to_numpy().max() < 30)

    def effect(self) -> float:
        """The group's adjusted R² over the 2,000 most variable genes, on a log scale."""
        values = self.values
        logs = values if self.is_logged else np.log2(values / values.sum() * values.sum().median() + 8)
        top = logs.loc[logs.var(axis=1).nlargest(2000).index].T
        within = ((top - top.groupby(self.labels).transform("mean")) ** 2).to_numpy().sum()
        return float(1 - within / (len(top) - self.labels.nunique()) / top.var().sum())

    def with_sample(self, name: str, values: np.ndarray, *others: str) -> "Trial":
        return replace(self, values=self.values.assign(**{name: values}), planted=frozenset([name, *others]))


def load(folder: Path, name: str) -> Trial:
    """The whole study without its known faults. The sheet keeps only the columns of the design."""
    source = SOURCES[name]
    matrix, sheet_file = source.files or (f"studies/{name}.csv.gz", f"studies/{name}_samples.csv")
    sheet = pd.read_csv(folder / sheet_file, index_col=0, dtype=str).drop(list(source.faulty))
    values = pd.read_csv(folder / matrix, sep="\t" if ".tsv" in matrix else ",", index_col=0)[sheet.index]
    values = values[values.any(axis=1) & ~values.index.duplicated()]
    if len(values) > MOST_GENES * 1.01:
        values = values.sample(MOST_GENES, random_state=0)
    columns = dict.fromkeys(column for column in (source.group, source.subject, source.sex) if column)
    return Trial(values, sheet[list(columns)], source.group)


def cuts(whole: Trial, repeats: int, rng: np.random.Generator) -> Iterator[tuple[str, Trial]]:
    """The whole study, and random pairs of its groups with 3, 6 and 10 to 12 samples each."""
    yield "whole", whole
    sizes = whole.labels.value_counts()
    for size, most in (3, 3), (6, 6), (10, 12):
        levels = sizes.index[sizes >= size]
        drawn = set()
        for _ in range(repeats * (len(levels) >= 2)):
            pair = rng.choice(levels, 2, replace=False)
            n = min(most, sizes[pair].min())
            names = [name for level in pair for name in pick(whole.labels == level, rng, n)]
            if frozenset(names) not in drawn:
                drawn.add(frozenset(names))
                yield (
                    f"{size} v {size}",
                    replace(whole, values=whole.values[names], sheet=whole.sheet.loc[names]),
                )


def pick(eligible: pd.Series, rng: np.random.Generator, n: int = 1) -> list[str]:
    return rng.choice(eligible.index[eligible], n, replace=False).tolist()


def _unlike_pair(trial: Trial, rng: np.random.Generator) -> list[str]:
    first = pick(trial.labels.notna(), rng)
    return first + pick(trial.labels != trial.labels[first[0]], rng)


def exchanged(trial: Trial, pair: list[str]) -> Trial:
    """Each of two samples gets the other's values."""
    return trial.with_sample(pair[0], trial.values[pair[1]]).with_sample(
        pair[1], trial.values[pair[0]], pair[0]
    )


def swap(trial: Trial, rng: np.random.Generator) -> Trial:
    return exchanged(trial, _unlike_pair(trial, rng))


def wrong_label(trial: Trial, rng: np.random.Generator) -> Trial:
    name, other = _unlike_pair(trial, rng)
    sheet = trial.sheet.copy()
    sheet.loc[name, trial.group] = trial.labels[other]
    return replace(trial, sheet=sheet, planted=frozenset([name]))


def sequenced_twice(trial: Trial, rng: np.random.Generator) -> Trial:
    """A library's reads are dealt at random to itself and to a replicate."""
    first, second = pick(trial.labels == rng.choice(trial.labels), rng, 2)
    half = rng.binomial(trial.values[first], 0.5)
    return trial.with_sample(first, trial.values[first] - half).with_sample(second, half, first)


def mixture(trial: Trial, rng: np.random.Generator, fraction: float) -> Trial:
    host, guest = _unlike_pair(trial, rng)
    own, other = (
        2 ** trial.values[name] if trial.is_logged else trial.values[name] for name in (host, guest)
    )
    added = fraction * other * own.sum() / other.sum()
    if trial.is_counts:
        return trial.with_sample(host, rng.binomial(own, 1 - fraction) + rng.poisson(added))
    mixed = (1 - fraction) * own + added
    return trial.with_sample(host, np.log2(mixed) if trial.is_logged else mixed)


def degraded(trial: Trial, rng: np.random.Generator) -> Trial:
    """Each gene decays at its own rate, which moves its level by 0.7 log2 units (standard deviation)."""
    (name,) = pick(trial.labels.notna(), rng)
    change, own = rng.normal(0, 0.7, len(trial.values)), trial.values[name]
    changed = own + change if trial.is_logged else own * 2**change
    return trial.with_sample(name, changed.round().astype(np.int64) if trial.is_counts else changed)
