"""`gpupca.pca`."""

from __future__ import annotations

from gpupca.api.arguments import Cluster, Data, Names, Selection, Sheet, suggesting_keywords
from gpupca.api.outputs import input_files
from gpupca.api.result import Origin, PCAResult
from gpupca.choices import GeneSelection, Missing, Normalize, Orientation, Precision, Solver
from gpupca.pipeline.fit import fit
from gpupca.pipeline.load import read
from gpupca.pipeline.options import Options


@suggesting_keywords
def pca(
    data: Data,
    n_comps: int | None = None,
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
    normalize: Normalize | None = None,
    target_sum: float | None = None,
    top_genes: int | None = None,
    gene_selection: GeneSelection = "auto",
    batch_key: str | None = None,
    regress_out: Names | None = None,
    preserve: Names | None = None,
    categorical: Names | None = None,
    numeric: Names | None = None,
    center: bool = True,
    scale: bool = False,
    max_value: float | None = None,
    solver: Solver = "auto",
    precision: Precision = "auto",
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    memory: str | int | None = None,
    gpu_memory: str | int | None = None,
    client: Cluster | None = None,
    workers: int | None = None,
    gpus: str | int | None = None,
) -> PCAResult:
    """Principal components of a matrix with samples in rows. The input is never changed.

    Args:
        data: A NumPy, SciPy, CuPy or Dask matrix, a DataFrame, an AnnData (backed too), a MuData,
            or one or more paths.
        n_comps: By default 50, or as many as there are.
        layer: Which matrix to read: a layer, "raw", a measure, assay, modality, genome, sheet or dataset.
        sample_sheet: A table or path that describes the samples, matched by name.
        orientation: "samples-in-rows" or "genes-in-rows", for a table that does not show which it is.
        samples: The samples to read, as names or patterns such as "*_count". By default they are worked out.
        cells: Whether the samples are single cells. By default the values tell.
        annotation: A GTF file or a table with the genes' symbols, chromosomes and biotypes.
        genes: The genes to use: names, a mask, a true-or-false gene column, or a file of names.
        exclude_genes: Genes to drop before normalising, as if the input lacked them: names, patterns such as
            "MT-*", a mask or a file.
        exclude: Samples to leave out: names or a mask.
        min_counts: Leave out samples with a smaller total.
        pseudobulk: Sum cells into samples by this column, or by several.
        missing: What empty cells are: "drop" their genes, or fill in "zero" or the gene's "mean". By default
            they are an error, unless `normalize` is "auto" and they are few.
        normalize: "none", "lognorm", "pearson", "vst", "logcpm", "log2", or "auto", which also chooses
            `top_genes`. By default values are taken as they are, but a file of counts or unlogged
            abundances is refused.
        target_sum: The total that "lognorm" scales to; by default the median.
        top_genes: Use only this many of the most variable genes.
        gene_selection: "variance", "seurat", "seurat_v3" or "pearson". "auto" is "seurat" after "lognorm",
            "pearson" after "pearson", and otherwise "variance".
        batch_key: Rank the variable genes within each level of this column, as scanpy does.
        regress_out: Columns whose least-squares effect is removed from each gene, before scaling.
        preserve: Columns that are fitted together with `regress_out`, but whose effect is left in.
        categorical: Those of these columns to read as categories, such as batches numbered 101, 102...
        numeric: Those to read as numbers, such as doses of 0, 1 and 10.
        center: Subtract each gene's mean.
        scale: Divide each gene by its standard deviation.
        max_value: Clip scaled values to this magnitude, then centre again.
        solver: "covariance", "gram" or "randomized"; "auto" takes the quickest.
        precision: Of the products: "float32", "float64", or "auto" for the quickest that is accurate enough.
            The result is checked in float64 in any case.
        seed: For the start of iterations.
        device: "cpu", "gpu" or like "gpu:1"; "auto" takes whichever should finish first.
        threads: By default, the cores allotted to this job.
        memory: Working memory of each process, such as "4GB"; by default 60% of the job's limit.
        gpu_memory: The same for each GPU.
        client: A Dask `Client`, scheduler address or scheduler file to run on.
        workers: Start a local Dask cluster with this many workers.
        gpus: Start a local Dask cluster with a worker for each of this many GPUs, or "all".

    Returns:
        The scores, loadings and variances, and the model that places new samples.

    Raises:
        InputError: Something is wrong with the data or an option.
        ConvergenceError: The solver could not reach the promised accuracy.

    Example:
        >>> import gpupca
        >>> result = gpupca.pca([[0, 0, 1], [2, 0, 1], [4, 0, 1]], 1)
        >>> result.scores.round(6).tolist(), result.variance.round(6).tolist()
        ([[-2.0], [0.0], [2.0]], [4.0])
    """
    keywords = dict(locals())
    del keywords["data"]
    options = Options(**keywords)
    decomposition, model = fit(read(data, options, orient_frames=False), options)
    return PCAResult(
        **vars(decomposition),
        model=model,
        inputs=input_files(data, keywords),
        origin=Origin.from_input(data, options),
    )
