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
    private = [node for node in nodes if isinstance(node, ast.Attribute) and is_private(node.attr)]
    own = {node.attr for node in private if ast.unparse(node.value) in ("self", "cls")}
    others = [ast.unparse(node) for node in private if node.attr not in own]
    return [name for name in imported if "._" in name] + others


def is_private(name):
    return name == "__dict__" or (name.startswith("_") and not name.endswith("_"))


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
