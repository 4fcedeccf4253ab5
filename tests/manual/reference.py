"""Writes docs/api.md from the public API's signatures and docstrings: `python -m tests.manual.reference`."""

import ast
import inspect
import textwrap
from itertools import pairwise

import policyloop
from tests.manual.pages import ROOT

PAGE = ROOT / "docs/api.md"
_HEAD = """# API reference

Everything that `policyloop` exports. [Python](python.md) shows it in use. `make reference` writes this page.
"""
_WIDTH = 110


def render():
    things = {name: getattr(policyloop, name) for name in sorted(policyloop.__all__, key=str.lower)}
    index = ", ".join(f"[{name}](#{name.lower()})" for name in things)
    return "\n".join([_HEAD, f"{index}\n", *(_entry(name, thing) for name, thing in things.items())])


def _entry(name, thing):
    node = _definition(thing)
    if isinstance(node, ast.FunctionDef):
        return _paragraphs(f"## {name}", _code(_signature(name, node)), ast.get_docstring(node))
    # Public bases have entries of their own, so only a private base's members are repeated.
    private = [
        base for base in thing.__mro__[1:] if base.__name__[0] == "_" and "policyloop" in base.__module__
    ]
    body = [statement for kind in (*private, thing) for statement in _definition(kind).body]
    methods = [each for each in body if isinstance(each, ast.FunctionDef)]
    bases = ", ".join(ast.unparse(base) for base in node.bases if ast.unparse(base) in policyloop.__all__)
    initialiser = next((each for each in methods if each.name == "__init__"), None)
    head = _signature(name, initialiser) if initialiser else f"class {name}" + (f"({bases})" if bases else "")
    rows = [*_fields(body), *(_fields(initialiser.body, owner="self.") if initialiser else ())]
    rows += [_method(each) for each in methods if each.name[0] != "_"]
    table = "\n".join(["| Member | Meaning |", "|---|---|", *rows]) if rows else None
    return _paragraphs(f"## {name}", _code(head), ast.get_docstring(node), table)


def _definition(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def _fields(body, owner=""):
    """Those of a class, or those that `__init__` sets and documents."""
    for statement, after in pairwise([*body, None]):
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            is_text = isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
            text = ast.unparse(statement).removeprefix(owner)
            if text[0] != "_" and (is_text or not owner):
                yield _row(text.partition(" = ")[0] if owner else text, after.value.value if is_text else "")


def _method(node):
    is_property = any(ast.unparse(each).endswith("property") for each in node.decorator_list)
    shown = (
        f"{node.name}: {ast.unparse(node.returns)}"
        if is_property
        else _signature(node.name, node, wrap=False)
    )
    return _row(shown, ast.get_docstring(node) or "")


def _signature(name, node, wrap=True):
    node.args.args = [each for each in node.args.args if each.arg not in ("self", "cls")]
    returns = "" if node.name == "__init__" else f" -> {ast.unparse(node.returns)}"
    text = f"{name}({ast.unparse(node.args)}){returns}"
    if not wrap or len(text) <= _WIDTH:
        return text
    return (
        f"{name}(\n"
        + "".join(f"    {each},\n" for each in _parameters(ast.unparse(node.args)))
        + f"){returns}"
    )


def _parameters(text):
    depth, start = 0, 0
    for index, character in enumerate(f"{text},"):
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            yield text[start:index].strip()
            start = index + 1


def _row(code, meaning):
    cells = (cell.replace("|", r"\|") for cell in (f"`{code}`", " ".join(meaning.split())))
    return f"| {' | '.join(cells)} |"


def _code(text):
    return f"```\n{text}\n```"


def _paragraphs(*parts):
    return "\n\n".join(part for part in parts if part) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
