"""What the packages declare agrees with the code."""

import ast
import re
import sys
import tomllib

import gpupca
from tests.docs.pages import ROOT, text

PROJECT = tomllib.loads(text("pyproject.toml"))["project"]
CONDA_NAMES = {"isal": "python-isal", "matplotlib": "matplotlib-base"}


def imported_packages():
    nodes = [node for path in ROOT.glob("gpupca/**/*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    packages = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    return {package.replace("_", "-") for package in packages} - {"gpupca"}


def test_every_imported_package_is_declared():
    requirements = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dask"]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    of_other_extras = {"cupy", "cupy-backends", "cupyx", "rdata", "sklearn"}
    assert imported_packages() - declared == of_other_extras


def test_the_conda_recipe_agrees_with_pyproject():
    recipe = text("conda-recipe/recipe.yaml")
    assert f'version: "{gpupca.__version__}"\n' in recipe
    recipe = recipe.replace("${{ python_min }}", re.search(r'python_min: "(.*)"', recipe)[1])
    run = re.search(r"  run:\n((?:    - .*\n)+)", recipe)[1]
    floors = dict(
        line.split(">=") for line in ["python" + PROJECT["requires-python"], *PROJECT["dependencies"]]
    )
    expected = {CONDA_NAMES.get(name, name): floor for name, floor in floors.items()}
    assert dict(re.findall(r"- (\S+) >=(\S+)", run)) == expected
