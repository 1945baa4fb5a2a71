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
from benchmarks.reference import errors
from benchmarks.workloads import GROUPS, WORKLOADS, Workload
from gpupca.backend.gpu_start import gpu_problem
from gpupca.check_gpu.data import Errors
from gpupca.check_gpu.run import time_workloads
from gpupca.check_gpu.workloads import WORKLOADS as GPU_WORKLOADS

_REPEAT_SECONDS = 15  # a longer process hides its warming up in any case
_GROUPS = GROUPS | {"gpu": GPU_WORKLOADS}
RESULTS = FOLDER / "results.json"
_AIRWAY = Path(os.environ.get("GPUPCA_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")) / "airway"


@dataclass(frozen=True)
class Row:
    name: str
    seconds: float
    first_seconds: float
    host_bytes: int
    errors: Errors | None
    note: str

    def __str__(self) -> str:
        accuracy = "" if self.errors is None else f"  {self.errors}"
        times = f"{self.seconds:8.3f} s  (first {self.first_seconds:7.3f})"
        return f"  {self.name:29}{times}  {self.host_bytes / 1e9:5.2f} GB{accuracy}  {self.note}"


@click.command()
@click.argument("names", nargs=-1, required=True, type=click.Choice([*_GROUPS, *WORKLOADS, *GPU_WORKLOADS]))
@click.option("--peers/--no-peers", default=True)
@click.option("--solvers", is_flag=True, help="Also time each solver whose matrices stay small enough.")
def main(names: tuple[str, ...], peers: bool, solvers: bool) -> None:
    # These would hold every contestant's BLAS to one processor's kernel.
    if any([os.environ.pop(name, None) for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")]):  # noqa: C419
        os.execv(sys.executable, sys.orig_argv)
    click.echo(describe_processor())
    keys = [key for name in names for key in _GROUPS.get(name, [name])]
    if on_gpu := [key for key in keys if key in GPU_WORKLOADS]:
        _run_on_gpu(on_gpu)
    for key in filter(WORKLOADS.__contains__, keys):
        work = WORKLOADS[key]
        click.echo(f"{key}: {work.title}")
        contestants = ["gpupca", *(_solvers(work) if solvers else ()), *(work.peers if peers else ())]
        rows = [row for name in contestants if (row := _report(key, name))]
        if rows and rows[0].name == "gpupca":
            _conclude(key, rows)


def _run_on_gpu(keys: list[str]) -> None:
    """By the code of `gpupca check-gpu`, which fails a run that the GPU did not do."""
    if problem := gpu_problem():
        raise click.ClickException(f"{', '.join(keys)} need a GPU: {problem}")
    for key, found in time_workloads(click.echo, keys, gpu=0, scale=None).items():
        work = GPU_WORKLOADS[key]
        if not found["passed"]:
            raise click.ClickException(f"{key} failed")
        if ratio := found["ratios"].get(work.peer):
            click.echo(
                f"{key}: {ratio:.1f}x; target {work.target}x {'met' if ratio >= work.target else 'MISSED'}"
            )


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
        runs = [measure(command)]
        if runs[0].status:
            click.echo(f"  {name:29}not run: {(runs[0].output.strip().splitlines() or ['killed'])[-1][:150]}")
            return None
        if work.is_process and runs[0].seconds < _REPEAT_SECONDS:
            runs.append(measure(command))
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
            "--device",
            "cpu",
            "-o",
            output.parent,
        ]
    work.data.path() if work.is_process else work.data.matrix()  # simulated here, outside the measurement
    if work.is_process and name == "gpupca":
        options = flags(work.options | {"device": "cpu"})
        return [sys.executable, *GPUPCA, "pca", work.data.path(), *options, "-o", output]
    return [sys.executable, "-m", "benchmarks.contestants", key, name, output]


def _row(name: str, work: Workload, runs: list[Run], output: Path) -> Row:
    seconds, found, note = [run.seconds for run in runs], {}, ""
    if work.data is not None and output.suffix == ".h5ad":
        result = gpupca.load(output)
        found = {"variance": result.variance, "loadings": result.loadings, "genes": result.model.used}
    elif work.data is not None:
        found = dict(np.load(output))
        seconds = found.pop("seconds", np.array(seconds)).tolist()
        note = runs[0].output.splitlines()[-1] if name.startswith("gpupca") else ""
    return Row(
        name, min(seconds), seconds[0], runs[-1].host_bytes, errors(work, **found) if found else None, note
    )


def _conclude(key: str, rows: list[Row]) -> None:
    ours, peers = rows[0], [row for row in rows if not row.name.startswith("gpupca")]
    if ours.errors is not None and not ours.errors.within_contract():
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
