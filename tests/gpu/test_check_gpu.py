"""`gpupca check-gpu`, at a small size."""

import json
from dataclasses import replace

import pytest

import gpupca
from tests.api.test_cli import run


def test_a_small_check_passes_and_writes_its_figures(tmp_path):
    done = run("check-gpu", "--size", "0.0001", "--json", tmp_path / "check.json")
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads((tmp_path / "check.json").read_text())
    assert report["passed"]
    assert {"GPU", "Driver", "Allocator"} <= set(report["machine"])
    assert all(feature["passed"] and feature["feature"] in done.stdout for feature in report["features"])
    assert all(rate["measured"] > 0 < rate["assumed"] for rate in report["rates"].values())
    assert list(report["workloads"]) == ["G1", "G2", "G3", "G4", "G5", "G6"]
    for workload in report["workloads"].values():
        on_gpu, on_cpu, *_ = workload["timings"]
        assert (on_gpu["contestant"], on_cpu["contestant"]) == ("gpupca on the GPU", "gpupca on the CPU")
        assert len(on_gpu["seconds"]) > 1


def outcomes(monkeypatch, name, **changes):
    from gpupca.check_gpu import features

    chosen = [replace(feature, **changes) for feature in features.FEATURES if feature.name == name]
    monkeypatch.setattr(features, "FEATURES", chosen)
    return list(features.check_features(0, 0.01))


def test_a_feature_that_runs_on_the_cpu_fails(monkeypatch):
    def on_cpu(*arguments, **options):
        return gpupca.pca(*arguments, **options | {"device": "cpu"})

    (outcome,) = outcomes(monkeypatch, "scale and clip", call=on_cpu)
    assert (outcome.passed, outcome.detail) == (False, "the GPU did not do the work")


@pytest.mark.parametrize("name", ["regress_out", "pseudobulk"])
def test_a_wrong_kernel_fails_its_feature(name, monkeypatch):
    from gpupca.backend.cuda import kernels

    right = kernels.add_product
    monkeypatch.setattr(
        kernels,
        "add_product",
        lambda total, left, block: right(total, left.with_data(left.data * 1.1), block),
    )
    (outcome,) = outcomes(monkeypatch, name)
    assert not outcome.passed
