"""The values that options may take. The command line imports this before anything heavy."""

from typing import Literal, get_args

Normalize = Literal["auto", "none", "lognorm", "vst", "logcpm", "log2", "pearson"]
GeneSelection = Literal["auto", "variance", "seurat", "seurat_v3", "pearson"]
Missing = Literal["drop", "zero", "mean"]
Orientation = Literal["auto", "samples-in-rows", "genes-in-rows"]
Solver = Literal["auto", "covariance", "gram", "randomized"]
Precision = Literal["auto", "float32", "float64"]
FigureFormat = Literal["png", "pdf", "svg"]

NORMALIZATIONS = get_args(Normalize)
GENE_SELECTIONS = get_args(GeneSelection)
MISSING_RULES = get_args(Missing)
ORIENTATIONS = get_args(Orientation)
SOLVERS = get_args(Solver)
PRECISIONS = get_args(Precision)
FIGURE_FORMATS = get_args(FigureFormat)
