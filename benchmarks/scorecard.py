"""How often `gpupca.qc` is right on random cuts of real studies, clean and with one planted fault.

    python -m benchmarks.scorecard DATA_FOLDER [--repeats 8] [--seed 0] [--studies NAME ...] [--trials FILE]

A hit names exactly the planted samples. docs/checks.md describes the trials and lists the data.
"""

import argparse
import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

import gpupca
from benchmarks import studies
from benchmarks.studies import SOURCES, Trial

SUBTLE, STRONG = 0.15, 0.4  # of the variance that the group explains
ROWS = {  # each row's trials, and what is counted among them
    "Swaps, all trials": ("fault == 'swap'", "hit"),
    "Swaps in whole studies": ("fault == 'swap' and cut == 'whole'", "hit"),
    "Swaps in 3 v 3, moderate effect": (
        f"fault == 'swap' and cut == '3 v 3' and {SUBTLE} <= effect < {STRONG}",
        "hit",
    ),
    "Swaps in 3 v 3, strong effect, that fail": (
        f"fault == 'swap' and cut == '3 v 3' and effect >= {STRONG}",
        "failed",
    ),
    "Swaps within a subject": ("fault == 'paired swap'", "hit"),
    "Swaps within a subject, in prostate": ("fault == 'paired swap' and study == 'prostate'", "hit"),
    "A single wrong label": ("fault == 'wrong label'", "hit"),
    "A library sequenced twice": ("fault == 'twice'", "hit"),
    "10% of another group, strong effect": ("fault == '10%'", "hit"),
    "30% of another group, strong effect": ("fault == '30%'", "hit"),
    "A degraded sample": ("fault == 'degraded'", "hit"),
    "Two donors exchanged within a condition": ("fault == 'donors'", "hit"),
    "The same, named as one of two equal possibilities": ("fault == 'donors'", "mentioned"),
    "A wrong sex": ("fault == 'sex'", "hit"),
    "Clean trials with a false mislabel": ("fault == 'none'", "mislabel"),
    "Clean trials with any call on a sample": ("fault == 'none'", "called"),
    "Clean trials with a failed sample": ("fault == 'none'", "failed"),
}
KINDS = {  # of finding that count as naming the fault; any kind does for the others
    **dict.fromkeys(("swap", "paired swap", "wrong label", "donors"), ("mislabel", "sex_mismatch")),
    "twice": ("duplicate",),
    "sex": ("sex_mismatch",),
}


def faults_in_cut(
    clean: Trial, effect: float, n_swaps: int, rng: np.random.Generator
) -> Iterator[tuple[str, Trial]]:
    yield "none", clean
    for _ in range(n_swaps):
        yield "swap", studies.swap(clean, rng)
    yield "wrong label", studies.wrong_label(clean, rng)
    yield "degraded", studies.degraded(clean, rng)
    if clean.is_counts:
        yield "twice", studies.sequenced_twice(clean, rng)
    if effect >= STRONG:
        yield "10%", studies.mixture(clean, rng, 0.1)
        yield "30%", studies.mixture(clean, rng, 0.3)


def faults_in_design(
    whole: Trial, name: str, most: int, rng: np.random.Generator
) -> Iterator[tuple[str, Trial]]:
    """Exchanges within a subject and within a condition, and a wrong sex, in the whole study."""
    source, sheet = SOURCES[name], whole.sheet
    if source.subject:
        paired = replace(whole, subject=source.subject)
        yield "none", paired
        for fault, same, other in (
            ("paired swap", source.subject, whole.group),
            ("donors", whole.group, source.subject),
        ):
            pairs = [
                [a, b]
                for a, b in combinations(sheet.index, 2)
                if sheet[same][a] == sheet[same][b] and sheet[other][a] != sheet[other][b]
            ]
            for index in rng.permutation(len(pairs))[:most]:
                yield fault, studies.exchanged(paired, pairs[index])
    if source.sex:
        for sample in studies.pick(sheet[source.sex].notna(), rng, most):
            wrong = sheet.copy()
            wrong.loc[sample, source.sex] = min(set(sheet[source.sex]) - {sheet[source.sex][sample]})
            yield "sex", replace(whole, sheet=wrong, planted=frozenset([sample]))


def judge(fault: str, trial: Trial) -> dict[str, object]:
    report = gpupca.qc(
        trial.values, sample_sheet=trial.sheet, group=trial.group, subject=trial.subject, device="cpu"
    )
    findings = [finding for finding in report.findings if finding.samples]
    named = {sample for f in findings if f.kind in KINDS.get(fault, [f.kind]) for sample in f.samples}
    return {
        "fault": fault,
        "hit": named == trial.planted,
        "mentioned": any(
            f.kind == "mislabel" and all(name in f.message for name in trial.planted) for f in findings
        ),
        "mislabel": any(finding.kind == "mislabel" for finding in findings),
        "called": bool(findings),
        "failed": any(finding.severity == "fail" for finding in findings),
        "planted": " ".join(sorted(trial.planted)),
        "said": " ".join(f"{finding.severity}: {finding.message}" for finding in findings),
    }


def run_trials(folder: Path, names: list[str], repeats: int, seed: int) -> pd.DataFrame:
    """A row for each trial."""
    records = []
    for name in names:
        whole, rng = studies.load(folder, name), np.random.default_rng([seed, list(SOURCES).index(name)])
        for cut, clean in studies.cuts(whole, repeats, rng):
            effect = clean.effect()
            trials = [*faults_in_cut(clean, effect, repeats if cut == "whole" else 1, rng)]
            trials += faults_in_design(whole, name, repeats, rng) if cut == "whole" else []
            records += [{"study": name, "cut": cut, "effect": effect} | judge(*trial) for trial in trials]
    return pd.DataFrame(records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds the public data sets")
    parser.add_argument("--repeats", type=int, default=8, help="cuts of each size from each study")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--studies", nargs="+", choices=SOURCES, default=list(SOURCES), metavar="NAME")
    parser.add_argument("--trials", type=Path, help="also write each trial and its findings to this CSV file")
    arguments = parser.parse_args()
    logging.getLogger("gpupca").setLevel(logging.WARNING)
    trials = run_trials(arguments.folder, arguments.studies, arguments.repeats, arguments.seed)
    if arguments.trials:
        trials.to_csv(arguments.trials, index=False)
    print("| trials | count | fraction |\n|---|---|---|")
    for title, (query, column) in ROWS.items():
        if len(counted := trials.query(query)[column]):
            print(f"| {title} | {counted.sum()} of {len(counted)} | {counted.mean():.1%} |")


if __name__ == "__main__":
    main()
