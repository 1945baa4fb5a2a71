"""The examples in the public docstrings run, and print what they show."""

import doctest
from importlib import import_module

import pytest


@pytest.mark.parametrize(
    "module", ["api.estimator", "api.normalize", "api.pca", "api.qc", "api.result", "pp"]
)
def test_examples(module):
    outcome = doctest.testmod(import_module(f"gpupca.{module}"))
    assert outcome.attempted > 0
    assert outcome.failed == 0
