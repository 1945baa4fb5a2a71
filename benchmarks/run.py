"""gpupca beside its peers, each in a fresh process: `python -m benchmarks.run cpu wide files`."""

import json
import os
import shutil
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import click
import numpy as np

import gpupca
from benchmarks.data import FOLDER
from benchmarks.process import GPUPCA, Run, describe_processor, flags, measure
from benchmarks.reference import errors, meets_contract
from benchmarks.workloads import GROUPS, WORKLOADS, Workload
from gpupca.backend.gpu_start import gpu_problem

_REPEAT_SECONDS = 15  # a longer process hides its warming up in any case
RESULTS = FOLDER / "results.json"
_AIRWAY = Path(os.environ.get("GPUPCA_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")) / "airway"


@dataclass(frozen=True)
class Row:
    name: str
    seconds: float
    first_seconds: float
    host_bytes: int
    device_bytes: int
    errors: tuple[float, float] | None
    note: str

    def __str__(self) -> str:
        accuracy = "" if self.errors is None else "  variances {:.0e}  loadings {:.0e}".format(*self.errors)
        device = f"  card {self.device_bytes / 1e9:.2f} GB" if self.device_bytes else ""
        times = f"{self.seconds:8.3f} s  (first {self.first_seconds:7.3f})"
        return f"  {self.name:29}{times}  {self.host_bytes / 1e9:5.2f} GB{device}{accuracy}  {self.note}"


@click.command()
@click.argument("names", nargs=-1, required=True, type=click.Choice([*GROUPS, *WORKLOADS]))
@click.option("--peers/--no-peers", default=True)
@click.option("--solvers", is_flag=True, help="Also time each solver whose matrices stay small enough.")
def main(names: tuple[str, ...], peers: bool, solvers: bool) -> None:
    # These would hold every contestant's BLAS to one processor's kernel.
    if any([os.environ.pop(name, None) for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")]):  # noqa: C419
        os.execv(sys.executable, sys.orig_argv)
    click.echo(describe_processor())
    for key in (key for name in names for key in GROUPS.get(name, [name])):
        work = WORKLOADS[key]
        click.echo(f"{key}: {work.title}")
        if work.place != "cpu" and (problem := gpu_problem()):
            click.echo(f"  not run: {problem}")
            continue
        contestants = ["gpupca", *(_solvers(work) if solvers else ()), *(work.peers if peers else ())]
        rows = [row for name in contestants if (row := _report(key, name))]
        if rows and rows[0].name == "gpupca":
            _conclude(key, rows)


def _solvers(work: Workload) -> list[str]:
    if work.is_process:
        return []
    sizes = {"covariance": work.data.n_genes, "gram": work.data.n_rows, "randomized": 0}
    return [f"gpupca {name}" for name, size in sizes.items() if size <= 8000]


def _report(key: str, name: str) -> Row | None:
    work = WORKLOADS[key]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / ("out.h5ad" if work.is_process and name == "gpupca" else "out.npz")
        if (command := _command(key, name, output)) is None:
            click.echo(f"  {name:29}not run: it needs R with DESeq2, and the airway data in GPUPCA_TEST_DATA")
            return None
        runs = [measure(command, watch_card=work.place != "cpu")]
        if runs[0].status:
            click.echo(f"  {name:29}not run: {(runs[0].output.strip().splitlines() or ['killed'])[-1][:150]}")
            return None
        if work.is_process and runs[0].seconds < _REPEAT_SECONDS:
            runs.append(measure(command, watch_card=work.place != "cpu"))
        click.echo(row := _row(name, work, runs, output))
    return row


def _command(key: str, name: str, output: Path) -> list | None:
    work = WORKLOADS[key]
    if work.data is None:
        counts, sheet = _AIRWAY / "airway_rawcounts.csv.gz", _AIRWAY / "airway_metadata.csv"
        if not counts.exists() or (name == "DESeq2" and not shutil.which("Rscript")):
            return None
        if name == "DESeq2":
            return [
                "Rscript",
                Path(__file__).with_name("airway.R"),
                counts,
                sheet,
                output.with_suffix(".png"),
            ]
        return [
            sys.executable,
            *GPUPCA,
            "qc",
            counts,
            "--sample-sheet",
            sheet,
            "--group",
            "dex",
            "-o",
            output.parent,
        ]
    work.data.path() if work.is_process else work.data.matrix()  # simulated here, outside the measurement
    if work.is_process and name == "gpupca":
        device = {"device": "cpu"} if work.place == "cpu" else {}
        return [sys.executable, *GPUPCA, "pca", work.data.path(), *flags(work.options | device), "-o", output]
    # scikit-learn takes CuPy arrays only if this is set before SciPy is imported.
    setting = ["env", "SCIPY_ARRAY_API=1"] if work.place == "gpu" and name.startswith("scikit-learn") else []
    return [*setting, sys.executable, "-m", "benchmarks.contestants", key, name, output]


def _row(name: str, work: Workload, runs: list[Run], output: Path) -> Row:
    seconds, found, note = [run.seconds for run in runs], {}, ""
    if work.data is not None and output.suffix == ".h5ad":
        result = gpupca.load(output)
        found = {"variance": result.variance, "loadings": result.loadings, "genes": result.model.used}
    elif work.data is not None:
        found = dict(np.load(output))
        seconds = found.pop("seconds", np.array(seconds)).tolist()
        note = runs[0].output.splitlines()[-1] if name.startswith("gpupca") else ""
    peaks = runs[-1].host_bytes, runs[-1].device_bytes
    return Row(name, min(seconds), seconds[0], *peaks, errors(work, **found) if found else None, note)


def _conclude(key: str, rows: list[Row]) -> None:
    ours, peers = rows[0], [row for row in rows if not row.name.startswith("gpupca")]
    if ours.errors is not None and not meets_contract(*ours.errors):
        click.echo("  => breaks the accuracy contract, and does not count")
        return
    if forced := [row.seconds for row in rows if row.name.startswith("gpupca ")]:
        click.echo(f"  => auto takes {ours.seconds / min(forced):.2f} of the best solver's time")
    if peers:
        best = min(peers, key=lambda row: row.seconds)
        ratio, target = best.seconds / ours.seconds, WORKLOADS[key].target
        click.echo(
            f"  => {ratio:.1f}x {best.name}; target {target:.2g}x {'met' if ratio >= target else 'MISSED'}"
        )
        if (most := WORKLOADS[key].memory_target) is not None:
            used = ours.host_bytes / best.host_bytes
            click.echo(f"  => {used:.2f} of its memory; target {most} {'met' if used <= most else 'MISSED'}")
        results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        RESULTS.parent.mkdir(parents=True, exist_ok=True)
        RESULTS.write_text(json.dumps(results | {key: [asdict(row) for row in rows]}, indent=1))


if __name__ == "__main__":
    main()
