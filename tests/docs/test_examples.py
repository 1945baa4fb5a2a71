"""Runs the manual's `python` and `sh` blocks, and compares its `output` blocks with what they print."""

import os
import re
import shutil
import subprocess
import sysconfig
from contextlib import chdir

import matplotlib
import pytest

import gpupca
from gpupca.messages import logger
from tests.docs.pages import PAGES, ROOT, blocks

RUNNABLE = ("python", "sh")


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """What pages take for granted: the files that the walk-throughs begin by writing, and a `qc` run."""
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(ROOT / "tests/data", folder / "tests/data")
    with chdir(folder):
        for page in ("docs/bulk.md", "docs/single-cell.md"):
            exec(blocks(page)[0][1], {})
        report = gpupca.qc("counts.tsv", sample_sheet="samples.csv", group="tissue")
        report.write("qc")
    return folder, {"gpupca": gpupca, "result": report.result}


@pytest.fixture
def names(examples, tmp_path, monkeypatch, caplog):
    """Enters a copy of that folder, and gives the Python names."""
    folder, given = examples
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "work"))
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8")
    caplog.set_level(logger.level, logger.name)  # puts the level back, should an example change it
    matplotlib.use("agg")
    return dict(given)


def run_shell(code):
    for program in ("sh", *re.findall(r"^jq\b", code, re.MULTILINE)):
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")
    if re.search(r"--workers|--gpus|--scheduler", code):
        pytest.importorskip("distributed")
    done = subprocess.run(["sh", "-ec", code], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, f"{code}\n{done.stderr}"
    return done.stdout + done.stderr


@pytest.mark.parametrize("page", [p for p in PAGES if any(kind in RUNNABLE for kind, _ in blocks(p))])
def test_examples_run_and_print_what_the_page_shows(page, names, capsys):
    printed = ""
    for kind, code in blocks(page):
        if kind == "python":
            for module in re.findall(r"^(?:import|from) (\w+)", code, re.MULTILINE):
                pytest.importorskip(module)
            exec(compile(code, page, "exec"), names)
            printed = capsys.readouterr().out
        elif kind == "sh":
            printed = run_shell(code)
        elif kind == "output":
            for line in code.splitlines():
                assert re.search(".*".join(map(re.escape, line.split(" ..."))), printed), (line, printed)
