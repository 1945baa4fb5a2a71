"""The cluster code keeps to Dask's public API, which is what survives its releases."""

import ast
from pathlib import Path

import pytest

from gpupca.blocks import cluster

INTERNALS = {"state", "loop", "io_loop", "memory_manager", "extensions", "start_http_server"}


@pytest.mark.parametrize(
    "path", sorted(Path(cluster.__file__).parent.glob("*.py")), ids=lambda path: path.name
)
def test_no_internals_of_dask(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    used = {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "os")
    }
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    assert not [module for module in modules if module.startswith(("dask.", "distributed."))]
    assert not [name for name in used if name.startswith("_") and not name.startswith("__")]
    assert not (used | defined) & INTERNALS
