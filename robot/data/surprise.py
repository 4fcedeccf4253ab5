"""A monitor's map of where it was surprised, as the short text that datasets store and the pages draw.

The text is the size, as in "24x32:", and then the cells row by row. "." is below half of the threshold, "#"
is masked, and the letters count up in tenths of the threshold: "a" is 0.5, "f" is 1, and "z" is 3 or more. A
number after a cell says how many there are in a row, so "2x3:.4f#" ends in an alarm and a masked cell.
"""

import re
from collections.abc import Mapping

import numpy as np

from policyloop.robot.spec import Array

_MOST_CELLS = 64
"""A side. A finer map would show no more, and would only make the dataset larger."""
_SYMBOLS = np.frombuffer(b".....abcdefghijklmnopqrstuvwxyz#", np.uint8)
"""By tenths of the threshold, and then the one for a masked cell."""
_REPEATS = re.compile(r"(.)\1{2,}")
_TEXT = re.compile(r"([1-9][0-9]?)x([1-9][0-9]?):((?:[.#a-z][0-9]{0,4})+)")
_RUN = re.compile(r"[.#a-z]([0-9]*)")


def as_texts(surprise: Mapping[str, Array] | None) -> dict[str, str] | None:
    """By camera, leaving out those with nothing to draw."""
    if surprise is None:
        return None
    return {camera: text for camera, cells in surprise.items() if (text := _as_text(cells))} or None


def is_map(text: str) -> bool:
    if (parts := _TEXT.fullmatch(text)) is None:
        return False
    return sum(int(count or 1) for count in _RUN.findall(parts[3])) == int(parts[1]) * int(parts[2])


def _as_text(cells: Array) -> str:
    for axis, size in enumerate(cells.shape):
        if size > _MOST_CELLS:  # By the maximum, so that no alarm is averaged away.
            cells = np.fmax.reduceat(cells, np.arange(_MOST_CELLS) * size // _MOST_CELLS, axis)
    # Rounding down keeps each cell on its own side of the threshold.
    tenths = 10 * cells.astype(float).clip(0, 3)
    symbols = _SYMBOLS[np.where(np.isnan(tenths), -1, tenths).astype(int)].tobytes().decode()
    if not symbols.strip("."):
        return ""
    runs = _REPEATS.sub(lambda run: f"{run[1]}{len(run[0])}", symbols)
    return f"{cells.shape[0]}x{cells.shape[1]}:{runs}"
