"""The values that options may take. The command line imports this before anything heavy."""

from typing import Literal, get_args

Normalize = Literal["auto", "none", "lognorm", "vst", "logcpm", "log2", "pearson"]
GeneSelection = Literal["auto", "variance", "seurat", "seurat_v3", "pearson"]
Orientation = Literal["auto", "samples-in-rows", "genes-in-rows"]
Solver = Literal["auto", "covariance", "gram", "randomized"]
Precision = Literal["auto", "float32", "float64"]
FigureFormat = Literal["png", "pdf", "svg"]

NORMALIZATIONS, GENE_SELECTIONS, ORIENTATIONS, SOLVERS, PRECISIONS, FIGURE_FORMATS = map(
    get_args, (Normalize, GeneSelection, Orientation, Solver, Precision, FigureFormat)
)
