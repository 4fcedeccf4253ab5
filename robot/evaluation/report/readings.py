"""An episode's sensors, rewards and extra values, as the report's curves, texts and depth videos."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import cv2
from av import VideoFrame
from msgspec import Struct

from policyloop.robot.data import video
from policyloop.robot.data.columns import EXTRAS, REWARD, SURPRISE_PREFIX, feature_keys
from policyloop.robot.data.reader import Dataset
from policyloop.robot.data.surprise import is_map
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.report.videos import write_video
from policyloop.robot.readings import colourise, curves, depth_caption, depth_range, is_picture, pictured
from policyloop.robot.spec import Array

_WIDEST = 320


class Plot(Struct):
    group: str
    """The title of the card that it is on."""
    name: str
    unit: str
    curves: dict[str, list[float | None]]


class Video(Struct):
    camera: str
    url: str
    start_s: float
    width: int
    height: int
    surprise: dict[int, str] = {}
    """The monitor's map as text, at each tick that has one."""


Text = tuple[int, int, str, str]
"""The first tick, the one after the last, the extra value's name, and its text."""


Extras = Sequence[Mapping[str, object]]
"""The extra values of each tick."""


def read_extras(columns: Mapping[str, Array]) -> Extras:
    return [json.loads(cell or "{}") for cell in columns.get(EXTRAS, ())]


def read_surprise(extras: Extras, camera: str) -> dict[int, str]:
    key = SURPRISE_PREFIX + camera
    maps = {}
    for tick, values in enumerate(extras):
        if key in values:
            if not (isinstance(text := values[key], str) and is_map(text)):
                raise ConfigError(f"The monitor's map of the camera '{camera}' is damaged at tick {tick}.")
            maps[tick] = text
    return maps


def read_readings(
    dataset: Dataset, columns: Mapping[str, Array], extras: Extras, is_rewarded: bool
) -> tuple[list[Plot], list[Text]]:
    """A backend without rewards has zeros in their column, and an older dataset lacks the column."""
    keys = feature_keys(dataset.spec, dataset.info.features).sensors
    plots = [
        _plot("Sensors", sensor.name, sensor.unit, columns[keys[sensor.name]], sensor.kind)
        for sensor in dataset.spec.sensors
        if not is_picture(sensor) and keys[sensor.name] in columns
    ]
    if is_rewarded and REWARD in columns:
        plots.append(_plot("Reward", "reward", "a tick", columns[REWARD]))
    texts: list[Text] = []
    for name in dict.fromkeys(
        name for each in extras for name in each if not name.startswith(SURPRISE_PREFIX)
    ):
        values = [each.get(name) for each in extras]
        plots.append(_plot("Extras", name, "", [None if isinstance(v, str) else v for v in values]))
        texts += _stretches(name, values)
    return [plot for plot in plots if plot.curves], texts


def _plot(group: str, name: str, unit: str, values: Iterable[object], kind: str = "") -> Plot:
    ticks = [{} if value is None else curves(value, kind) for value in values]
    labels = dict.fromkeys(label for tick in ticks for label, number in tick.items() if number is not None)
    return Plot(group, name, unit, {label: [tick.get(label) for tick in ticks] for label in labels})


def _stretches(name: str, values: list[object]) -> Iterator[Text]:
    start = 0
    for value, same in groupby(values):
        end = start + len(list(same))
        if isinstance(value, str):
            yield start, end, name, value
        start = end


def write_depth_videos(
    dataset: Dataset, index: int, columns: Mapping[str, Array], page: Path, stem: str
) -> Iterator[Video]:
    """No browser plays 12-bit depth, so each gets a small video in false colour under the folder `page`."""
    keys = feature_keys(dataset.spec, dataset.info.features).sensors
    for number, (name, sensor) in enumerate(pictured(dataset.spec).items()):
        if (frames := _depth_frames(dataset, index, columns, keys[sensor.name])) is None:
            continue
        # Browsers differ on tiny frames.
        size = _WIDEST, max(16, 2 * round(_WIDEST * sensor.shape[0] / sensor.shape[1] / 2))
        span, url = depth_range(frames()), f"{stem}-{number}.mp4"
        pictures = (
            colourise(cv2.resize(each, size, interpolation=cv2.INTER_NEAREST), span) for each in frames()
        )
        write_video(
            page / url, (VideoFrame.from_ndarray(each, "rgb24") for each in pictures), round(dataset.info.fps)
        )
        yield Video(f"{name}, {depth_caption(span, sensor.unit)}", url, 0.0, *size)


def _depth_frames(
    dataset: Dataset, index: int, columns: Mapping[str, Array], key: str
) -> Callable[[], Iterable[Array]] | None:
    """They are read twice, for the range and for the colours, since a long episode's do not fit in memory."""
    if key in columns:
        return lambda: columns[key].astype("float32")
    if (feature := dataset.info.features.get(key)) is None or feature.dtype != "video":
        return None
    return lambda: video.decode_depth(dataset.clip(index, key), feature.info or None)
