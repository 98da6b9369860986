"""Only `fieldlink._compat` may import a private module or name of another package."""

import ast
from collections.abc import Iterator
from pathlib import Path

import pytest

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "src" / "fieldlink"
DOCUMENTED_NAMES = {"os._exit"}


def list_imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def list_imported_attributes(tree: ast.AST) -> Iterator[str]:
    """Yield dotted names that start at an imported package, such as ``numba.core.types``."""
    packages = {
        alias.asname or alias.name.partition(".")[0]
        for node in ast.walk(tree)
        if isinstance(node, ast.Import)
        for alias in node.names
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            name = ast.unparse(node)
            if name.partition(".")[0] in packages and name.replace(".", "").isidentifier():
                yield name


def is_private(name: str) -> bool:
    parts = name.split(".")
    has_underscore = any(part.startswith("_") and not part.endswith("__") for part in parts)
    is_exempt = parts[0] == "fieldlink" or name in DOCUMENTED_NAMES
    return not is_exempt and (has_underscore or parts[:2] == ["numba", "core"])


def find_private_names(source: str) -> list[str]:
    tree = ast.parse(source)
    return sorted(filter(is_private, {*list_imports(tree), *list_imported_attributes(tree)}))


def test_package_imports_no_private_name():
    paths = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if path.name != "_compat.py"]
    assert paths
    violations = [
        f"{path.relative_to(PACKAGE_DIRECTORY)}: {name}"
        for path in paths
        for name in find_private_names(path.read_text(encoding="utf-8"))
    ]
    assert violations == []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import rasterio._err", True),
        ("from rasterio._err import CPLE_BaseError", True),
        ("def load():\n    from tslearn.metrics import _cdist_sax as cdist", True),
        ("from numba.core import cgutils", True),
        ("from numba import core", True),
        ("import numba\nnumba.core.registry.cpu_target", True),
        ("import numpy as np\nnp._core", True),
        ("import numpy as np\nnp.__version__", False),
        ("from numba import extending", False),
        ("from fieldlink._jit import kernel", False),
    ],
)
def test_private_names_are_detected(source, expected):
    assert bool(find_private_names(source)) == expected
