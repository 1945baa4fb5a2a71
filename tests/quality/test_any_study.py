"""Whatever the study, every check gives a verdict or a reason."""

import numpy as np
import pandas as pd
import pytest

from gpupca.quality.assess import SAMPLE_KINDS
from tests.quality.studies import judge

pytest.importorskip("hypothesis")
from hypothesis import assume, given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(st.integers(0, 7), st.sampled_from(["a", "b", "c", None]), st.sampled_from([1, 2, None])),
        min_size=2,
        max_size=14,
    ),
    n_genes=st.sampled_from([1, 2, 40, 300]),
    group=st.sampled_from(["group", ["group", "batch"], None]),
    subject=st.sampled_from(["source", None]),
    counted=st.booleans(),
)
def test_tiny_studies_with_copies_gaps_and_empty_samples_get_every_check(
    rows, n_genes, group, subject, counted
):
    sheet = pd.DataFrame(rows, columns=["source", "group", "batch"]).rename(index=str)
    values = np.random.default_rng(0).gamma(2, 3, (8, n_genes))[sheet["source"]] * (
        sheet[["source"]].to_numpy() > 0
    )
    assume(np.ptp(values, axis=0).any())  # qc refuses such input before any check
    amounts = {"depth": values.sum(axis=1), "detected": (values > 0).sum(axis=1)}
    counts = values.round() if counted else None
    found = judge(
        values, sheet, group, subject=subject, counts=counts, sex_genes={"XIST": values[:, :1]}, **amounts
    )
    assert [check.kind for check in found.checks] == [*SAMPLE_KINDS, "batch_effect", "confounding"]
    texts = (
        [c.reason for c in found.checks]
        + [f.message for f in found.findings]
        + [c.summary for c in found.components]
    )
    assert all(text.endswith(".") and " nan" not in text and " inf" not in text for text in texts)
    assert (found.metrics["status"][sheet["source"] == 0] == "fail").all()
