"""Simulated studies on the log2 scale, and their assessment through a plain SVD."""

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.quality.assess import assess
from gpupca.quality.study import Design, Study
from gpupca.simulate import Variation, expression_levels


def sheet_of(**sizes):
    groups = np.repeat(list(sizes), list(sizes.values()))
    return pd.DataFrame({"group": groups}, index=[f"s{i}" for i in range(len(groups))])


def values_of(sheet, seed=0, **effects):
    levels = expression_levels(
        sheet, {"group": 1.5} | effects, 1000, Variation(), np.random.default_rng(seed)
    )
    return 8 + levels / np.log(2)


def study_of(values, sheet, design, **fields):
    order = np.argsort(-values.var(axis=0), kind="stable")
    expression, names = values[:, order], [f"g{i}" for i in order]
    centred = expression[:, :500] - expression[:, :500].mean(axis=0)
    loadings = np.linalg.svd(centred, full_matrices=False)[2][: min(50, len(values) - 1)].T
    scores = centred @ loadings
    genes = pd.DataFrame(index=names[:500])
    pca = Decomposition(
        scores, loadings, scores.var(axis=0, ddof=1), centred.var(axis=0, ddof=1), sheet, genes, None
    )
    return Study(pca, design, expression=expression.astype("f4"), genes=np.array(names), **fields)


def judge(values, sheet, group="group", batch=None, subject=None, **fields):
    groups = [group] if isinstance(group, str) else group or ()
    return assess(study_of(values, sheet, Design(groups, subject, batch), **fields))


def verdicts(assessment):
    return [(finding.kind, finding.severity, *finding.samples) for finding in assessment.findings]


def check(assessment, kind):
    return next(check for check in assessment.checks if check.kind == kind)


def noise(values, sd=1.5):
    return np.random.default_rng(99).normal(0, sd, values.shape[1])
