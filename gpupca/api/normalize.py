"""`gpupca.normalize`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from gpupca.api.arguments import Cluster, Data, FilePath, Names, Selection, Sheet, suggesting_keywords
from gpupca.api.outputs import check_matrix_file, input_files
from gpupca.choices import GeneSelection, Missing, Normalize, Orientation
from gpupca.io.output.atomic import file_with_receipt
from gpupca.io.output.h5ad import Slots, storable, write_h5ad
from gpupca.messages import count, say
from gpupca.pipeline.load import read
from gpupca.pipeline.normalized import Normalized, normalized
from gpupca.pipeline.options import Options
from gpupca.report.tables import DELIMITERS, write_matrix_table

if TYPE_CHECKING:
    from anndata import AnnData


@suggesting_keywords
def normalize(
    data: Data,
    output: FilePath | None = None,
    *,
    layer: str | None = None,
    sample_sheet: Sheet | None = None,
    orientation: Orientation = "auto",
    samples: Names | None = None,
    cells: bool | None = None,
    annotation: Sheet | None = None,
    genes: Selection | None = None,
    exclude_genes: Selection | None = None,
    exclude: Selection | None = None,
    min_counts: float | None = None,
    pseudobulk: Names | None = None,
    missing: Missing | None = None,
    normalize: Normalize = "auto",
    target_sum: float | None = None,
    top_genes: int | None = None,
    gene_selection: GeneSelection = "auto",
    batch_key: str | None = None,
    regress_out: Names | None = None,
    preserve: Names | None = None,
    categorical: Names | None = None,
    numeric: Names | None = None,
    device: str = "auto",
    threads: int | None = None,
    memory: str | int | None = None,
    gpu_memory: str | int | None = None,
    client: Cluster | None = None,
    workers: int | None = None,
    gpus: str | int | None = None,
) -> AnnData | None:
    """The normalised values that `qc` would decompose, of all genes unless `genes` or `top_genes` is given.

    Args:
        data: As for `pca`, except that a DataFrame may have its genes in rows.
        output: An .h5ad file, or a .tsv or .csv file, which has genes in rows. It is written in parts,
            appears whole or not at all, and replaces only an earlier output of this function.
        normalize: As for `pca`. By default it is chosen from the values.
        regress_out: Columns whose effect is subtracted, as limma's `removeBatchEffect` does.

    The other keywords are those of `pca`. The values are neither centred nor scaled.

    Returns:
        Without `output`, an AnnData with samples in rows, which is sparse if the input and the method allow.

    Example:
        >>> import gpupca
        >>> gpupca.normalize([[0, 1, 3], [7, 15, 31]], normalize="log2").X.round(6).tolist()
        [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]
    """
    keywords = dict(locals())
    del keywords["data"], keywords["output"]
    keywords["normalize"] = normalize or "auto"
    options = Options(**keywords)
    target = None if output is None else check_matrix_file(output, input_files(data, keywords))
    with normalized(read(data, options, orient_frames=True), options) as values:
        if target is None:
            return _slots(values).to_anndata(values.whole())
        _write(values, target, with_symbols=annotation is not None)
    say(f"Wrote {count(len(values.genes), 'gene')} of {count(len(values.samples), 'sample')} to {output}.")
    return None


def _slots(values: Normalized) -> Slots:
    return Slots(obs=storable(values.samples), var=storable(values.genes), uns=values.notes)


def _write(values: Normalized, path: Path, *, with_symbols: bool) -> None:
    with file_with_receipt(path) as staged:
        if delimiter := DELIMITERS.get(path.suffix.lower()):
            genes = values.genes.filter(["gene_name"] if with_symbols else [])
            write_matrix_table(
                staged, delimiter, genes, values.samples.index, values.gene_blocks(), values.threads
            )
        else:
            write_h5ad(_slots(values), staged, values.sample_blocks())
