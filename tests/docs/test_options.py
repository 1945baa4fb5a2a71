"""The reference describes each option once. The signatures, docstrings and flags must agree with it."""

import inspect
import re

import click
import pytest

import gpupca
from gpupca.cli.commands import commands
from tests.docs.pages import text

READ, PREPARE, FIT, RUN, QC = "What to read", "How to prepare", "What to fit", "Where to run", "Only for qc"
COMMANDS = {
    "pca": (gpupca.pca, [READ, PREPARE, FIT, RUN]),
    "qc": (gpupca.qc, [READ, PREPARE, FIT, RUN, QC]),
    "normalize": (gpupca.normalize, [READ, PREPARE, RUN]),
    "project": (gpupca.PCAResult.project, [READ, RUN]),
}


def described(groups):
    """Each keyword in these groups of the reference, with its flags and its meaning."""
    sections = dict(re.findall(r"^### (.*)\n((?:(?!#).*\n)*)", text("docs/reference.md"), re.MULTILINE))
    return [
        row for group in groups for row in re.findall(r"\n\| `(\w+)` \| (.*?) \| (.*) \|", sections[group])
    ]


def keywords(function):
    return sorted(set(inspect.signature(function).parameters) - {"self", "data", "output"})


@pytest.mark.parametrize("name", COMMANDS)
def test_a_function_takes_the_options_of_its_groups(name):
    function, groups = COMMANDS[name]
    assert sorted(keyword for keyword, *_ in described(groups)) == keywords(function)


def test_transform_takes_what_project_does():
    assert keywords(gpupca.PCAResult.transform) == keywords(gpupca.PCAResult.project)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_keyword_has_its_flag_and_choices(name):
    flags = {flag.name: flag for flag in commands.commands[name].params}
    for keyword, listed, meaning in described(COMMANDS[name][1]):
        flag = flags.pop(keyword)
        assert re.findall(r"`(.*?)`", listed) == [*flag.opts, *flag.secondary_opts]
        assert flag.help
        if isinstance(flag.type, click.Choice):
            assert set(flag.type.choices) <= set(re.findall(r"`(.*?)`", meaning))
    assert set(flags) <= {"inputs", "model", "output", "strict", "figures"}


def test_the_docstrings_explain_every_keyword_and_choice():
    explained = dict(re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(gpupca.pca), re.MULTILINE))
    assert set(keywords(gpupca.pca)) <= set(explained)
    for flag in commands.commands["pca"].params:
        if isinstance(flag.type, click.Choice):
            assert set(flag.type.choices) - {"auto"} <= set(re.findall(r'"(.*?)"', explained[flag.name]))
    own = set(keywords(gpupca.qc)) - set(explained)
    assert own <= set(re.findall(r"^    (\w+): ", inspect.getdoc(gpupca.qc), re.MULTILINE))
