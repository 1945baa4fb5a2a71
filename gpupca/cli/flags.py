"""The flags that commands share. Each carries the name of the Python keyword that it sets."""

import os
from collections.abc import Callable
from glob import glob
from pathlib import Path
from typing import Any

import click
from click import Choice

from gpupca import choices

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def option(*names: str, **settings: Any) -> Decorator:
    """Declare a flag that refuses conflicting repeats, of which `click.option` would silently keep the last.

    With `multiple`, it takes any number of values.
    """
    if settings.get("multiple"):
        return click.option(*names, **settings)
    if "default" in settings:
        settings["default"] = [settings["default"]]
    return click.option(*names, multiple=True, callback=_only_value, **settings)


def _only_value(context: click.Context, flag: click.Parameter, values: tuple[Any, ...]) -> Any:
    if len(set(values)) > 1:
        names = " and ".join(flag.opts[-1:] + flag.secondary_opts)
        raise click.UsageError(
            f"{names} can take one value, and got {' and '.join(map(str, values))}", context
        )
    return values[0] if values else None


def _gene_lists(context: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> Any:
    """Several values become one list of names and files."""
    if len(values) == 1:  # the library tells what it is
        return values
    items: list[Path | str] = []
    for value in values:
        if os.path.isfile(value):  # noqa: PTH113
            items.append(Path(value))
        else:
            items.extend(map(str.strip, value.split(",")))
    return tuple(items)


def _together(*flags: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def columns(name: str, help: str) -> Decorator:
    """Declare a flag that names a column of the sample table, and may be repeated."""
    return option(name, metavar="COL", multiple=True, help=f"{help} May be repeated.")


def file(name: str, help: str) -> Decorator:
    """Declare a flag that takes the path of one file."""
    return option(name, type=click.Path(path_type=Path), metavar="FILE", help=help)


def output(metavar: str, **settings: Any) -> Decorator:
    """Declare `-o` and `--output`."""
    return option("-o", "--output", type=click.Path(), metavar=metavar, **settings)


def _expanded(context: click.Context, flag: click.Parameter, paths: tuple[Path, ...]) -> tuple[Path, ...]:
    """Expand the patterns among the input paths, which Windows' shells leave to the program.

    Click would expand them in every option's value too.
    """
    expanded = []
    for path in paths:
        found = [] if os.path.lexists(path) else sorted(glob(str(path)))  # noqa: PTH207 (it may be absolute)
        expanded += list(map(Path, found)) or [path]
    return tuple(expanded)


inputs = click.argument(
    "inputs", callback=_expanded, nargs=-1, required=True, type=click.Path(path_type=Path), metavar="INPUT..."
)

figures = option("--figures", type=Choice(choices.FIGURE_FORMATS), multiple=True, help="Also write figures.")

reading = _together(
    file("--sample-sheet", help="A table with a row for each sample."),
    file("--annotation", help="A GTF file or a table with the genes' symbols and chromosomes."),
    option("--layer", metavar="NAME", help="Which matrix: a layer, raw, a measure, assay, genome or sheet."),
    option("--orientation", type=Choice(choices.ORIENTATIONS), help="For a table that does not show it."),
    option(
        "--samples",
        metavar="NAME",
        multiple=True,
        help="Read these samples: a name or a pattern. May be repeated.",
    ),
    option("--cells/--no-cells", help="Whether the samples are single cells.  [default: from the values]"),
    option("--exclude", metavar="SAMPLE", multiple=True, help="Leave this sample out. May be repeated."),
    option(
        "--min-counts", type=float, metavar="N", help="Leave out samples or barcodes with a smaller total."
    ),
    columns("--pseudobulk", help="Sum cells into samples by this column."),
)

preparing = _together(
    option(
        "--missing",
        type=Choice(choices.MISSING_RULES),
        help="What empty cells are: drop their genes, or fill in zero or the gene's mean.",
    ),
    option(
        "--normalize",
        type=Choice(choices.NORMALIZATIONS),
        help="auto chooses it from the values, and in qc and pca also --top-genes.",
    ),
    option(
        "--target-sum",
        type=float,
        metavar="N",
        help="The total that lognorm scales to.  [default: the median]",
    ),
    option(
        "--genes", metavar="GENES", help="Genes to use: a,b,c, a pattern, a file, or a true/false column."
    ),
    option(
        "--exclude-genes",
        metavar="GENES",
        multiple=True,
        callback=_gene_lists,
        help="Drop genes before normalising: a,b,c, a pattern such as 'MT-*', or a file. May be repeated.",
    ),
    option("--top-genes", type=int, metavar="N", help="Use only the N most variable genes."),
    option("--gene-selection", type=Choice(choices.GENE_SELECTIONS), help="How --top-genes ranks them."),
    option("--batch-key", metavar="COL", help="Rank the variable genes within each level of this column."),
    columns("--regress-out", help="Remove this column's effect from each gene."),
    columns("--preserve", help="Keep this column's effect while removing others."),
    columns("--categorical", help="Read this column as categories."),
    columns("--numeric", help="Read this column as numbers."),
)

fitting = _together(
    preparing,
    option(
        "--n-comps", type=int, metavar="K", help="Components to compute.  [default: 50, or all there are]"
    ),
    option("--center/--no-center", help="Subtract each gene's mean.  [default: center]"),
    option("--scale", is_flag=True, help="Divide each gene by its standard deviation."),
    option("--max-value", type=float, metavar="X", help="Clip scaled values to this magnitude."),
    option("--solver", type=Choice(choices.SOLVERS), help="auto takes the quickest; all are as exact."),
    option("--precision", type=Choice(choices.PRECISIONS), help="Of the products; any is checked."),
    option("--seed", type=int, metavar="N", help="For all that is random.  [default: 0]"),
)

running = _together(
    option("--device", metavar="DEVICE", help="auto, cpu, gpu, or like gpu:1.  [default: auto]"),
    option("--threads", type=int, metavar="N", help="[default: the cores allotted to this job]"),
    option("--memory", metavar="SIZE", help="Working memory of each process, such as 4GB."),
    option("--gpu-memory", metavar="SIZE", help="Working memory on each GPU."),
    option(
        "--scheduler", "client", metavar="ADDRESS", help="Run on this Dask cluster; or its scheduler file."
    ),
    option("--workers", type=int, metavar="N", help="Start a local Dask cluster of N workers."),
    option("--gpus", metavar="N|all", help="Start a local Dask cluster with a worker for each GPU."),
)


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Keep only the flags that the user set, so that the defaults stand in the library alone."""
    return {
        name: value[0] if isinstance(value, tuple) and len(value) == 1 else value
        for name, value in flags.items()
        if value is not None and value != ()
    }
