"""Links resolve, and the reference keeps up with the code."""

import dataclasses
import inspect
import re
from pathlib import PurePosixPath

import pytest

import gpupca
from gpupca.cli.commands import commands
from tests.docs.pages import PAGES, ROOT, prose, text


def links(page):
    targets = re.findall(r'(?:\]\(|src=")([^)"\s]+)', prose(page))
    return [target for target in targets if "://" not in target]


def anchors(path):
    titles = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def code_words(page):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]+)`", prose(page)))))


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = PurePosixPath(page).parent / name if name else page
        assert (ROOT / target).exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert set(PAGES) - set(links("README.md")) == {"README.md"}


def test_the_reference_names_every_command_and_flag_and_no_other_flag():
    flags = {"--help", "--version"}
    for command in commands.commands.values():
        flags |= {flag for p in command.params for flag in (*p.opts, *p.secondary_opts) if flag[0] == "-"}
    words = code_words("docs/reference.md")
    assert set(commands.commands) <= words
    assert {word for word in words if word.startswith("-")} == flags


def test_the_reference_names_every_function_keyword_and_attribute():
    names = set(gpupca.__all__) - {"__version__"}
    for function in (
        gpupca.pca,
        gpupca.qc,
        gpupca.normalize,
        gpupca.PCA,
        gpupca.load,
        gpupca.PCAResult.plot,
        gpupca.QCReport.write,
    ):
        names |= set(inspect.signature(function).parameters) - {"self"}
    names |= {field.name for field in dataclasses.fields(gpupca.PCAResult)}
    names |= {name for name in dir(gpupca.PCAResult) if not name.startswith("_")}
    assert names - code_words("docs/reference.md") == set()


def test_every_keyword_of_the_scanpy_stand_in_is_explained():
    assert set(inspect.signature(gpupca.pp.pca).parameters) - code_words("docs/coming-from.md") == set()


def test_the_changelog_has_this_version():
    assert f"\n## {gpupca.__version__}\n" in text("CHANGELOG.md")


def test_the_architecture_names_files_that_exist():
    named = re.findall(r"[\w/]+(?:\.py|\.cu|/(?=`))", text("docs/architecture.md"))
    absent = [
        name for name in named if not any((folder / name).exists() for folder in (ROOT, ROOT / "gpupca"))
    ]
    assert absent == ["preprocess/normalize/NAME.py"]
