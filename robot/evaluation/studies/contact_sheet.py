"""A picture of examples of each edit, so that an owner can see whether the edits are fair."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from policyloop.robot.evaluation.studies.edits import Kind
from policyloop.robot.spec import Array, Image

COLUMNS = 3
_TILE_INCHES = 2.0
_TINT, _MASKED, _MOST_OPAQUE = (1.0, 0.0, 1.0), (0.3, 0.3, 0.3), 0.65


@dataclass(frozen=True)
class Example:
    """One camera at one tick: that of the alarm, or else the edit's first."""

    place: str
    change: str
    outcome: str
    is_wrong: bool
    """Whether the monitor missed it, or alarmed at a change of light."""
    recorded: Image
    edited: Image
    surprise: Array | None


def draw(examples: Mapping[Kind, Sequence[Example]], path: Path) -> None:
    """A row for each kind of edit. There must be at least one example."""
    shown = [example for row in examples.values() for example in row]
    tiles = 3 if any(example.surprise is not None for example in shown) else 2
    columns = max(map(len, examples.values()))
    aspect = max(example.edited.shape[0] / example.edited.shape[1] for example in shown)
    size = (_TILE_INCHES * tiles * columns, (_TILE_INCHES * aspect + 0.55) * len(examples))
    figure = Figure(size, layout="constrained")
    grid = figure.subfigures(len(examples), columns, squeeze=False, wspace=0.02)
    for (kind, row), panels in zip(examples.items(), grid, strict=True):
        for example, panel in zip(row, panels, strict=False):
            title, colour = (
                f"{kind.capitalize()}: {example.outcome}",
                "tab:red" if example.is_wrong else "black",
            )
            panel.suptitle(title, color=colour, fontsize=11)
            _draw_example(panel.subplots(1, tiles), example)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def _draw_example(tiles: Sequence[Axes], example: Example) -> None:
    pictures = {example.place: example.recorded, example.change: example.edited, "surprise": example.edited}
    for axes, (label, picture) in zip(tiles, pictures.items(), strict=False):
        axes.imshow(picture, extent=(0, picture.shape[1], picture.shape[0], 0))
        axes.set(xticks=[], yticks=[])
        axes.set_xlabel(label, fontsize=8, labelpad=2, parse_math=False)
    if example.surprise is not None:
        height, width = example.edited.shape[:2]
        tiles[2].imshow(_tint(example.surprise), extent=(0, width, height, 0), interpolation="nearest")


def _tint(surprise: Array) -> Array:
    """Clear up to half the alarm's threshold, and strongest from the threshold on."""
    masked = np.isnan(surprise)
    opacity = _MOST_OPAQUE * np.where(masked, 1, (2 * surprise - 1).clip(0, 1))
    return np.dstack([np.where(masked[..., None], _MASKED, _TINT), opacity])
