"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def as_csv(rows: Sequence[Mapping[str, str]]) -> str:
    """A column for each key of any row."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    table = [names, *([row.get(name, "") for name in names] for row in rows)]
    csv.writer(text).writerows([_inert(value) for value in row] for row in table)
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet would run text that begins like a formula. After an apostrophe it stays text."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text
