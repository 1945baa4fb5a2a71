"""Time and memory of `gpupca.qc` on a large simulated study with planted swaps, beside the PCA alone.

python -m benchmarks.many_groups [--samples 20000] [--groups 500] [--genes 3000] [--memory 1GB] [--trace]
"""

import argparse
import logging
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import gpupca
from gpupca.simulate import Variation, expression_levels, sequence

N_SWAPS = 10


def make_study(n_samples: int, n_groups: int, n_genes: int) -> tuple[pd.DataFrame, pd.DataFrame, set[str]]:
    """Counts with samples in rows, their sheet, and the swapped samples."""
    rng = np.random.default_rng(0)
    names = pd.Index([f"s{i}" for i in range(n_samples)])
    sheet = pd.DataFrame({"group": [f"g{i % n_groups}" for i in range(n_samples)]}, index=names)
    levels = expression_levels(sheet, {"group": 0.8}, n_genes, Variation(), rng)
    counts = np.vstack(
        [sequence(part, Variation(), rng).astype(np.int32) for part in np.array_split(levels, 20)]
    )
    first = rng.choice(n_samples // 2, N_SWAPS, replace=False) * 2
    second = (first + 2 * rng.integers(n_samples // 2, size=N_SWAPS) + 1) % n_samples
    counts[first], counts[second] = counts[second], counts[first]
    return pd.DataFrame(counts, names).add_prefix("gene"), sheet, {*names[first], *names[second]}


def measure(title: str, job: Callable[[], Any], trace: bool) -> Any:
    if trace:
        tracemalloc.start()
    wall, cpu = time.perf_counter(), time.process_time()
    result = job()
    line = f"{title}: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s of CPU"
    print(line + (f", peak {tracemalloc.get_traced_memory()[1] / 1e6:,.0f} MB" if trace else ""))
    tracemalloc.stop()
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in ("--samples", 20_000), ("--groups", 500), ("--genes", 3000):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--memory", default="1GB")
    parser.add_argument("--trace", action="store_true", help="also measure peak memory, which slows the run")
    arguments = parser.parse_args()
    logging.getLogger("gpupca").setLevel(logging.WARNING)
    counts, sheet, swapped = make_study(arguments.samples, arguments.groups, arguments.genes)
    options: dict[str, Any] = {
        "normalize": "vst",
        "top_genes": 500,
        "memory": arguments.memory,
        "device": "cpu",
    }
    measure("pca", lambda: gpupca.pca(counts, **options), arguments.trace)
    report = measure(
        "qc", lambda: gpupca.qc(counts, sample_sheet=sheet, group="group", **options), arguments.trace
    )
    named = {sample for finding in report.findings for sample in finding.samples}
    print(
        f"Named {len(named & swapped)} of {len(swapped)} swapped samples and {len(named - swapped)} others."
    )


if __name__ == "__main__":
    main()
