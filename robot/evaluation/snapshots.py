"""Labelled pictures from each camera and depth sensor, and a comparison with those of a training set."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import cv2
import numpy as np

from policyloop.robot.backend import Observation
from policyloop.robot.data.depth import is_in_millimetres
from policyloop.robot.data.reader import Dataset
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import write_atomically
from policyloop.robot.images import fit
from policyloop.robot.readings import colourise, depth_caption, depth_range
from policyloop.robot.spec import Array, Camera, Image, Sensor, names

_PANEL_WIDTH = 384
_SEARCH_WIDTH = 160
_SEARCH_SHARE = 0.2
"""The largest shift that is looked for, as a share of the picture."""
_MOVED_SHARE = 0.02
_ALIKE = 0.2
"""In the simulator, a camera scores above this against its own pictures, and below it against others."""
_CLEARLY_BETTER = 1.5
_EPISODES = 7


class _Match(NamedTuple):
    """How alike two pictures are (a correlation), and the shift at which they are, as shares of the size."""

    score: float
    right: float
    down: float


def save_snapshots(
    observation: Observation, folder: Path, dataset: Path | None = None, episode: int = 0
) -> list[str]:
    """Write `NAME.png` for each camera and, with a dataset, `NAME_overlay.png`. Return what looks wrong.

    The overlay shows the first frame of `episode`. The findings rest on the median of several episodes'
    first frames, which leaves out objects that were placed differently each time.
    """
    starts = _first_frames(Dataset(dataset), episode) if dataset is not None else {}
    training = {name: np.median(frames, axis=0).astype(np.uint8) for name, frames in starts.items()}
    findings = []
    for name, live in observation.images.items():
        stem = _stem(name)
        _save(folder / f"{stem}.png", [_panel(live, f"{name}  {live.shape[1]}x{live.shape[0]}")])
        if name in starts:
            _save(folder / f"{stem}_overlay.png", _side_by_side(name, live, starts[name][0]))
        if live.std(axis=(0, 1)).max() < 3:
            findings.append(f"Camera '{name}' shows a blank picture. Is it covered, or is the light off?")
        elif dataset is not None:
            findings += _compare(name, live, training)
    absent = [name for name in training if name not in observation.images]
    return findings + [f"The dataset has a camera '{name}', and this robot has none." for name in absent]


def save_depth_snapshots(observation: Observation, sensors: Sequence[Sensor], folder: Path) -> list[str]:
    """Write `NAME_depth.png` in false colour for each depth sensor, and return a line about each."""
    lines = []
    for sensor in sensors:
        if sensor.kind != "depth":
            continue
        metres: Array = np.asarray(observation.sensors[sensor.name], np.float32).reshape(sensor.shape[:2])
        metres = metres / 1000 if is_in_millimetres(sensor) else metres
        readings, span = metres[np.isfinite(metres) & (metres > 0)], depth_range([metres])
        label = f"{sensor.name}  {depth_caption(span, 'm')}"
        _save(folder / f"{_stem(sensor.name)}_depth.png", [_panel(colourise(metres, span), label)])
        if readings.size:
            extent, share = f"{readings.min():.2f} to {readings.max():.2f} m", readings.size / metres.size
            lines.append(f"Depth '{sensor.name}' reads {extent}, in {share:.0%} of its pixels.")
        else:
            lines.append(f"Depth '{sensor.name}' has no reading. Is it covered, or is all out of its range?")
    return lines


def _stem(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)


def _first_frames(dataset: Dataset, episode: int) -> dict[str, list[Image]]:
    """By camera: the first frame of `episode`, and then those of the episodes after it."""
    if not 0 <= episode < len(dataset):
        raise ConfigError(
            f"There is no episode {episode}: {dataset.root} has {len(dataset)}, counted from 0."
        )
    episodes = [(episode + step) % len(dataset) for step in range(min(_EPISODES, len(dataset)))]
    return {
        name: [next(dataset.frames(index, name)) for index in episodes]
        for name in names(dataset.spec.cameras)
    }


def _compare(name: str, live: Image, training: Mapping[str, Image]) -> list[str]:
    matches = {other: _match(live, frame) for other, frame in training.items()}
    best = max(matches, key=lambda other: matches[other].score, default=None)
    alike = best is not None and matches[best].score >= _ALIKE
    if name not in matches:
        return [f"The dataset has no camera '{name}'." + (f" It looks like its '{best}'." if alike else "")]
    own = matches[name]
    if best is not None and alike and matches[best].score > own.score * _CLEARLY_BETTER:
        return [f"Camera '{name}' looks more like the dataset's camera '{best}': swapped?"]
    if own.score < _ALIKE:
        return [f"Camera '{name}' looks unlike the dataset's. Has the camera, the scene or the arm moved?"]
    if max(abs(own.right), abs(own.down)) < _MOVED_SHARE:
        return []
    right, down = round(own.right * live.shape[1]), round(own.down * live.shape[0])
    moves = [(right, "right" if right > 0 else "left"), (down, "down" if down > 0 else "up")]
    shift = " and ".join(f"{abs(pixels)} px {way}" for pixels, way in moves if pixels)
    return [f"The picture of camera '{name}' lies about {shift} of the dataset's. Has the camera moved?"]


def _match(live: Image, training: Image) -> _Match:
    """Slide one picture's edges over the other's. What is fixed in the scene lines up at a single shift.

    Edges count by direction and not by contrast, after Fitch et al., "Orientation correlation" (2002).
    """
    width = min(_SEARCH_WIDTH, training.shape[1])
    size = Camera("search", round(width * training.shape[0] / training.shape[1]), width)
    top, left = int(_SEARCH_SHARE * size.height), int(_SEARCH_SHARE * size.width)
    padded = np.pad(_edges(fit(live, size)), ((top, top), (left, left), (0, 0)))
    scores = cv2.matchTemplate(padded, _edges(fit(training, size)), cv2.TM_CCORR_NORMED)
    _, score, _, (x, y) = cv2.minMaxLoc(scores)
    return _Match(score, (x - left) / size.width, (y - top) / size.height)


def _edges(image: Image) -> Array:
    """Vectors across the edges: of length near 1 at any clear edge, and near 0 where there is only noise."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    slopes = np.dstack([cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1)])
    return np.asarray(slopes / (np.linalg.norm(slopes, axis=2, keepdims=True) + grey.std() + 1), np.float32)


def _side_by_side(name: str, live: Image, training: Image) -> list[Image]:
    training = fit(training, Camera(name, *live.shape[:2]))
    overlay = cast(Image, cv2.addWeighted(live, 0.5, training, 0.5, 0))
    return [_panel(live, f"{name}: live"), _panel(training, "training"), _panel(overlay, "overlay")]


def _panel(image: Image, label: str) -> Image:
    """`image`, enlarged if it is small, under a strip that carries the label."""
    zoom = max(1, _PANEL_WIDTH // image.shape[1])
    enlarged = image.repeat(zoom, axis=0).repeat(zoom, axis=1)
    panel = np.pad(enlarged, ((30, 2), (2, 2), (0, 0)))
    cv2.putText(panel, label, (8, 21), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 1, cv2.LINE_AA)
    return panel


def _save(path: Path, panels: list[Image]) -> None:
    _, png = cv2.imencode(".png", cv2.cvtColor(np.hstack(panels), cv2.COLOR_RGB2BGR))
    try:
        write_atomically(path, png.tobytes())
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from error
