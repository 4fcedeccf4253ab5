"""OmegaConf and Hydra are used through their public names alone, so that their upgrades break nothing."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
LIBRARIES = ("omegaconf", "hydra")


def private_uses(source):
    """Private imports from the two, and in a file that imports either, private attributes of others."""
    nodes, imported = list(ast.walk(ast.parse(source))), []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported += [prefix + alias.name for alias in node.names]
    imported = [name for name in imported if name.partition(".")[0] in LIBRARIES]
    if not imported:
        return []
    attributes = [ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute) and is_private(node)]
    return [name for name in imported if "._" in name] + attributes


def is_private(attribute):
    is_own = isinstance(attribute.value, ast.Name) and attribute.value.id in ("self", "cls")
    is_special = attribute.attr.endswith("_") and attribute.attr != "__dict__"
    return attribute.attr.startswith("_") and not is_own and not is_special


def test_no_source_file_uses_a_private_name():
    paths = [path for name in ("robot", "policies", "sim", "hw") for path in (ROOT / name).rglob("*.py")]
    assert len(paths) > 50
    assert {path: uses for path in paths if (uses := private_uses(path.read_bytes()))} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from omegaconf import _utils",
        "import hydra._internal.utils",
        "import omegaconf\nconfig._get_flag('a')",
    ],
)
def test_a_private_name_is_noticed(source):
    assert private_uses(source)
