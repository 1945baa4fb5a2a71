"""The latest results as a table and a chart: `python -m benchmarks.chart docs/images/speed.png`."""

import json
import sys

from matplotlib.figure import Figure

from benchmarks.run import RESULTS
from benchmarks.workloads import WORKLOADS
from gpupca.check_gpu.data import Errors


def main(image: str) -> None:
    results, ratios = json.loads(RESULTS.read_text()), {}
    titles = "Workload", "gpupca", "First call", "Fastest peer", "Ratio", "At equal accuracy", "Peak GB"
    print(f"| {' | '.join(titles)} |\n" + "|---" * len(titles) + "|")
    for key in filter(results.__contains__, WORKLOADS):
        ours, *others = results[key]
        peers = sorted((row for row in others if "gpupca" not in row["name"]), key=lambda row: row["seconds"])
        exact = [row for row in peers if row["errors"] is None or Errors(**row["errors"]).within_contract()]
        peer, title = peers[0], WORKLOADS[key].title
        ratio = peer["seconds"] / ours["seconds"]
        if peer["name"] != "plain PCA":
            ratios[title] = ratio
        name = peer["name"].replace(" atlas", "") + ("" if peer in exact else " *")
        fair = f"{exact[0]['seconds'] / ours['seconds']:.1f}" if exact else ""
        print(
            f"| `{key}` {title} | {ours['seconds']:.3g} s | {ours['first_seconds']:.3g} s "
            f"| {name} {peer['seconds']:.3g} s | {ratio:.1f} | {fair} "
            f"| {ours['host_bytes'] / 1e9:.1f} / {peer['host_bytes'] / 1e9:.1f} |"
        )
    figure = Figure(figsize=(8, 0.26 * len(ratios) + 0.9), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        list(ratios), ratios.values(), color=["#0072b2" if r >= 1 else "#d55e00" for r in ratios.values()]
    )
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="The fastest peer's time over gpupca's", ylim=(len(ratios) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(image, dpi=100)


if __name__ == "__main__":
    main(sys.argv[1])
