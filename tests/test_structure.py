"""Imports point one way, as in the table of docs/architecture.md, and only the backend imports CuPy."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import gpupca

ROOT = Path(gpupca.__file__).parent
LEAVES = {
    "errors",
    "messages",
    "progress",
    "threads",
    "choices",
    "version",
    "decomposition",
    "missing",
    "personal",
}
# A part may also import whatever the parts that it builds on may.
BUILDS_ON = {
    "backend": set(),
    "blocks": {"backend"},
    "io": {"blocks"},
    "preprocess": {"blocks"},
    "solvers": {"blocks"},
    "quality": set(),
    "report": {"quality"},
    "simulate": {"quality"},
    "pipeline": {"io", "preprocess", "solvers", "quality"},
    "api": {"pipeline", "report"},
    "pp": {"api"},
    "__init__": {"pp"},
    "check_gpu": {"__init__"},
    "cli": {"check_gpu", "simulate"},
    "__main__": {"cli"},
} | {leaf: set() for leaf in sorted(LEAVES)}
PARTS = sorted({path.relative_to(ROOT).parts[0].removesuffix(".py") for path in ROOT.rglob("*.py")})


def imported_names(path):
    """Each dotted name as a list, wherever in the file it is imported."""
    package = path.relative_to(ROOT.parent).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            module = node.module.split(".") if node.module else ()
            yield from ([*start, *module, alias.name] for alias in node.names)


def imports_of(part):
    paths = (ROOT / part).rglob("*.py") if (ROOT / part).is_dir() else [ROOT / f"{part}.py"]
    return [(path, name) for path in paths for name in imported_names(path)]


def part_of(name):
    return name[1] if len(name) > 1 and name[1] in PARTS else "__init__"


def within_reach(part):
    return {part}.union(LEAVES, *map(within_reach, BUILDS_ON[part]))


def test_every_part_has_its_place():
    assert sorted(BUILDS_ON) == PARTS


@pytest.mark.parametrize("part", BUILDS_ON)
def test_imports_point_one_way(part):
    strays = [
        f"{path.relative_to(ROOT)} imports {'.'.join(name)}"
        for path, name in imports_of(part)
        if name[0] == "gpupca" and part_of(name) not in within_reach(part)
    ]
    assert strays == []


def test_only_the_backend_imports_cupy():
    """But for check-gpu, which makes CuPy's matrices as a user would."""
    cupy = {"cupy", "cupyx", "cupy_backends", "cupy_import"}
    assert {part for part in PARTS for _, name in imports_of(part) if cupy & set(name)} == {
        "backend",
        "check_gpu",
    }


def test_no_module_imports_itself_by_way_of_others():
    """Imports inside functions count too. The package itself only hands out the public names."""
    paths = {
        ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.rglob("*.py")
    }
    graph = {module: set() for module in paths if module != "gpupca"}
    for module, imported in graph.items():
        for name in imported_names(paths[module]):
            nearest = next((m for m in (".".join(name), ".".join(name[:-1])) if m in graph), module)
            imported.update({nearest} - {module})
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


@pytest.mark.parametrize("part", PARTS)
def test_files_stay_readable(part):
    """None is over 500 lines, and each class and each public function has a docstring."""
    for path in (ROOT / part).rglob("*.py") if (ROOT / part).is_dir() else [ROOT / f"{part}.py"]:
        source = path.read_text(encoding="utf-8")
        tree = ast.parse(source)
        classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
        public = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name[0] != "_"]
        assert len(source.splitlines()) <= 500, path
        assert [node.name for node in classes + public if not ast.get_docstring(node)] == [], path
