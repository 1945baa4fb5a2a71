"""The commands. Each imports the library only when it runs."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click

import gpupca
from gpupca.choices import FigureFormat
from gpupca.cli import flags


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(gpupca.__version__, prog_name="gpupca")
def commands() -> None:
    """Exact PCA and sample QC for gene-expression matrices, on a GPU or a CPU.

    Exit status: 0 done, 1 failure while running, 2 bad input or usage, 3 a failed check under --strict.
    """


@commands.command()
@flags.inputs
@flags.output("FOLDER", required=True, help="Where report.html and the tables go.")
@flags.columns("--group", help="The column that samples should cluster by.")
@flags.option("--subject", metavar="COL", help="The column that pairs samples: a patient, donor or block.")
@flags.option("--batch", metavar="COL", help="The column that they should not cluster by.")
@flags.file("--reference", help="An earlier run's pca.h5ad, to judge these samples against.")
@flags.file("--gene-sets", help="A GMT file. The report lists the sets that lean on each component.")
@flags.option("--title", metavar="TEXT", help="The report's title.  [default: the input's name]")
@click.option("--strict", is_flag=True, help="Exit with status 3 if a check fails.")
@flags.figures
@flags.reading
@flags.fitting
@flags.running
def qc(
    inputs: tuple[Path, ...], output: str, strict: bool, figures: tuple[FigureFormat, ...], **options: Any
) -> None:
    """Say whether samples cluster as they should, and which do not.

    INPUT is a count or expression table, h5ad, Zarr, Cell Ranger output, an R file or the like; several are
    joined by gene. Normalisation and genes are chosen from the values.

    --regress-out adds a corrected view and pca_corrected.h5ad. The verdicts stay on the uncorrected data.
    """
    _start_early(inputs, options)
    from gpupca.api.outputs import check_folder, input_files
    from gpupca.report.terminal import untested

    check_folder(output, input_files(inputs, options), figures)
    report = gpupca.qc(list(inputs), **flags.given(options))
    _deliver(report, output, figures)
    if strict:
        click.echo(untested(report.assessment))
        sys.exit(3 if report.failed else 0)


@commands.command()
@flags.inputs
@flags.output("FILE", required=True, help="An .h5ad file for the whole result, or a .tsv or .csv for scores.")
@flags.reading
@flags.fitting
@flags.running
def pca(inputs: tuple[Path, ...], output: str, **options: Any) -> None:
    """Compute principal components. Counts and unlogged values need --normalize."""
    _start_early(inputs, options)
    from gpupca.api.outputs import check_file, input_files
    from gpupca.report.terminal import variance

    check_file(output, input_files(inputs, options))
    result = gpupca.pca(list(inputs), **flags.given(options))
    result.save(output)
    click.echo(f"{variance(result)}\nWrote {output}")


@commands.command()
@click.argument("model", type=click.Path(path_type=Path))
@flags.inputs
@flags.output("FILE", required=True, help="An .h5ad, .tsv or .csv file for the new samples' scores.")
@flags.reading
@flags.running
def project(model: Path, inputs: tuple[Path, ...], output: str, **options: Any) -> None:
    """Place new samples on the components of MODEL, a pca.h5ad."""
    _start_early(inputs, options)
    from gpupca.api.outputs import check_file, input_files

    check_file(output, input_files((model, *inputs), options))
    result = gpupca.load(model).project(list(inputs), **flags.given(options))
    result.save(output)
    click.echo(
        f"Projected {len(result.samples):,} samples on {len(result.variance)} components.\nWrote {output}"
    )


@commands.command()
@flags.inputs
@flags.output("FILE", required=True, help="A .tsv or .csv file, which has genes in rows, or an .h5ad file.")
@flags.reading
@flags.preparing
@flags.running
def normalize(inputs: tuple[Path, ...], output: str, **options: Any) -> None:
    """Write the normalised matrix, less any --regress-out effects.

    The method is chosen from the values, as in qc. All genes are kept unless --genes or --top-genes is given.
    """
    _start_early(inputs, options)
    gpupca.normalize(list(inputs), output, **flags.given(options))


@commands.command()
@flags.output("FOLDER", default="gpupca-demo", show_default=True, help="Where the report goes.")
@flags.figures
def demo(output: str, figures: tuple[FigureFormat, ...]) -> None:
    """Run qc on a simulated kidney, brain and liver study with planted faults."""
    from gpupca import simulate
    from gpupca.api.outputs import check_folder

    check_folder(output, (), figures)
    planted = (f"{kind} ({', '.join(names)})" if names else kind for kind, names in simulate.PLANTED.items())
    click.echo(f"Simulated a study, and planted: {', '.join(planted).replace('_effect', ' effect')}.\n")
    counts, sheet = simulate.study()
    _deliver(gpupca.qc(counts, sample_sheet=sheet, group="tissue", batch="batch"), output, figures)


@commands.command()
def info() -> None:
    """Show devices, limits and versions, and why a GPU is or is not usable."""
    from gpupca.api.info import describe

    click.echo(describe())


@commands.command()
@flags.option("--device", metavar="DEVICE", default="gpu", help="gpu, or like gpu:1.  [default: gpu]")
@flags.option(
    "--size",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="FRACTION",
    help="Of the workloads' full size.  [default: what suits the machine]",
)
@flags.option(
    "--json", "output", type=click.Path(), metavar="FILE", help="Also write the figures to this file."
)
def check_gpu(device: str, size: float | None, output: str | None) -> None:
    """Verify and time gpupca on this machine's GPU, in under five minutes.

    It runs each feature against the CPU, measures the card's rates, and times six workloads beside the CPU,
    and beside rapids-singlecell if that is installed. The exit status is 1 if a result is wrong.
    """
    from gpupca.check_gpu import run

    sys.exit(0 if run.check_gpu(click.echo, device=device, scale=size, output=output) else 1)


def _start_early(inputs: tuple[Path, ...], options: dict[str, Any]) -> None:
    """Note the job's limits, and let CUDA start while the libraries load unless the job is for a cluster."""
    from gpupca.backend.gpu_start import start_early
    from gpupca.backend.limits import job_memory

    job_memory()  # under ulimit, this must come before pandas loads Arrow
    if all(options[name] is None for name in ("client", "workers", "gpus")):
        start_early(options["device"] or "auto", inputs)


def _deliver(report: "gpupca.QCReport", output: str, figures: tuple[FigureFormat, ...]) -> None:
    report.with_command(shlex.join(["gpupca", *sys.argv[1:]])).write(output, figures)
    click.echo(f"{report}\nReport: {Path(output, 'report.html')}")
