"""What is recorded of a step, and under which key.

To record something new, add a line to `COLUMNS`, and its key to `LATER_COLUMNS`.
"""

import json
import math
import re
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from policyloop.robot.backend import Observation
from policyloop.robot.data import depth
from policyloop.robot.errors import ConfigError, RecordingFault
from policyloop.robot.policy import Option
from policyloop.robot.spec import ActionKind, Array, Camera, Channel, RobotSpec, Sensor, names
from policyloop.robot.step import LARGEST, Step

STATE = "observation.state"
ACTION = "action"
COMMAND = "trace.command"
REPEATED = "trace.repeated"
SUCCESS = "next.success"
DONE = "next.done"
REWARD = "next.reward"
TERMINATED = "next.terminated"
TRUNCATED = "next.truncated"
EXTRAS = "trace.extras"
"""A JSON object as text: a policy's extra values may come, go and change shape, and a column may not."""
SURPRISE_PREFIX = "policyloop/surprise/"
"""In that object, this and a camera's name is the key of the monitor's map."""
REQUESTED, UNCORRECTED = "trace.requested_action", "trace.uncorrected_action"
LATER_COLUMNS = (REWARD, TERMINATED, TRUNCATED, EXTRAS, UNCORRECTED)
"""A dataset from an earlier release lacks these, and is continued without them."""

Source = Camera | Sensor
"""What a video shows: a camera's colour, or a sensor's depth."""

CAMERA_PREFIX = "observation.images."
SENSOR_PREFIX = "observation."
_UNSAFE = re.compile(r'[/\\:*?"<>|\x00-\x1f]|[. ]$')
"""LeRobot refuses a slash, and a video's key names a folder, on any system."""
_LONGEST_NAME_BYTES = 200
_MOST_AXES = 5


class Column(NamedTuple):
    key: str
    dtype: str
    value: Callable[[Step], object] = lambda _: 0
    """The default is for columns that the writer fills in, once the episode is whole."""
    channels: str | None = None
    """For a vector, `STATE`, `ACTION` or `COMMAND`: whose channels it has."""


def _skew_ns(observation: Observation) -> int:
    stamps = [observation.state_ns or observation.capture_ns, *observation.image_ns.values()]
    return max(stamps) - observation.capture_ns


def _uncorrected(step: Step) -> Array:
    return step.requested if step.uncorrected is None else step.uncorrected


# LeRobot feeds keys that start with "observation" or "action" to the model, and reads float64 as float32.
COLUMNS = (
    Column(STATE, "float32", lambda step: step.observation.state, STATE),
    Column(ACTION, "float32", lambda step: step.sent, ACTION),
    Column(SUCCESS, "bool", lambda step: step.success),
    Column(DONE, "bool"),
    Column(REWARD, "float32", lambda step: step.reward or 0.0),
    Column(TERMINATED, "bool", lambda step: step.terminated),
    Column(TRUNCATED, "bool", lambda step: step.truncated),
    Column("intervention", "bool", lambda step: step.intervention),
    Column(COMMAND, "float32", lambda step: step.command, COMMAND),
    Column(REQUESTED, "float32", lambda step: step.requested, ACTION),
    Column(UNCORRECTED, "float32", _uncorrected, ACTION),
    Column("trace.chunk", "int64", lambda step: step.chunk),
    Column("trace.row", "int64", lambda step: step.row),
    Column("trace.observation_age", "int64", lambda step: step.observation_age),
    Column("trace.capture_ns", "int64", lambda step: step.observation.capture_ns),
    Column("trace.skew_ns", "int64", lambda step: _skew_ns(step.observation)),
    Column(REPEATED, "bool"),
    Column("trace.monitor_score", "float32", lambda step: step.monitor_score),
    Column("trace.monitor_threshold", "float32", lambda step: step.monitor_threshold),
    Column("trace.asked", "bool", lambda step: step.asked),
    Column("trace.stalled", "bool", lambda step: step.stalled),
    Column("trace.clipped", "bool", lambda step: step.clipped),
    Column("trace.unreachable", "bool", lambda step: step.unreachable),
    Column("trace.alarm", "bool", lambda step: step.alarm),
    Column("trace.disturbed", "bool", lambda step: step.observation.disturbed),
    Column("timestamp", "float32"),
    Column("frame_index", "int64"),
    Column("episode_index", "int64"),
    Column("index", "int64"),
    Column("task_index", "int64"),
)

_ACTION_SUFFIXES = {
    ActionKind.JOINT_VELOCITY: "vel",
    ActionKind.JOINT_DELTA: "delta",
    ActionKind.EE_DELTA: "delta",
}


class FeatureKeys(NamedTuple):
    """The feature that holds each camera and each sensor, by its true name."""

    cameras: dict[str, str]
    sensors: dict[str, str]


def feature_keys(spec: RobotSpec, stored: Container[str] = ()) -> FeatureKeys:
    """Where a recording of `spec` keeps its readings. Raises ConfigError if two would share a key.

    `stored` has the features of a dataset that exists. Earlier releases kept a camera's name as it was.
    """
    keys = FeatureKeys({}, {})
    for name in names(spec.cameras):
        keys.cameras[name] = CAMERA_PREFIX + (name if CAMERA_PREFIX + name in stored else _safe(name))
    for sensor in spec.sensors:
        name = _safe(sensor.name)
        if depth.is_video(sensor):
            suffix = "_depth" if sensor.name in keys.cameras else ""  # As LeRobot's own robots name it.
            keys.sensors[sensor.name] = CAMERA_PREFIX + name + suffix
        else:  # LeRobot takes any key with "image" in it for a camera's when it merges statistics.
            keys.sensors[sensor.name] = SENSOR_PREFIX + name.replace("image", "img")
    owners = {STATE: "the joints' state"}
    for kind, found in (("camera", keys.cameras), ("sensor", keys.sensors)):
        for name, key in found.items():
            if key in owners:
                raise ConfigError(
                    f"A dataset would store both {owners[key]} and the {kind} '{name}' as '{key}'. "
                    f"Rename the {kind}, or leave it out of the backend's {kind}s."
                )
            owners[key] = f"the {kind} '{name}'"
    return keys


def video_sources(spec: RobotSpec, stored: Container[str] = ()) -> dict[str, Source]:
    """The cameras and then the depth sensors, by their keys."""
    keys = feature_keys(spec, stored)
    sources: dict[str, Source] = {keys.cameras[camera.name]: camera for camera in spec.cameras}
    return sources | {keys.sensors[sensor.name]: sensor for sensor in spec.sensors if depth.is_video(sensor)}


def needs_format_2(spec: RobotSpec) -> bool:
    """Whether a release that knows only format 1 would misread a recording of `spec`."""
    has_kinds = any(channel.action_kind for channel in spec.action)
    return bool(spec.sensors) or has_kinds or any(name != _safe(name) for name in names(spec.cameras))


def _safe(name: str) -> str:
    return _UNSAFE.sub("_", name).encode(errors="replace")[:_LONGEST_NAME_BYTES].decode(errors="ignore")


def _cell(column: Column, step: Step) -> object:
    """A number beyond float32 is stored as the largest that fits, since an infinity would count as damage."""
    value: Any = column.value(step)
    if column.channels is not None:
        return np.minimum(np.maximum(value, -LARGEST), LARGEST)
    # An infinite threshold is a monitor's way to say that it raises no alarm.
    return min(max(value, -LARGEST), LARGEST) if column.dtype == "float32" and math.isfinite(value) else value


class RowFormat:
    """One robot's columns, packed as a NumPy record: how a tick travels to the writer and waits there."""

    def __init__(self, spec: RobotSpec) -> None:
        suffixes = [_ACTION_SUFFIXES.get(kind, "pos") for kind in spec.action_kinds]
        labels: dict[str | None, list[str] | None] = {
            STATE: [_label(channel, _own_suffix(channel)) for channel in spec.state],
            ACTION: [_label(channel, suffix) for channel, suffix in zip(spec.action, suffixes, strict=True)],
            COMMAND: [_label(channel, _own_suffix(channel)) for channel in spec.command],
            None: None,
        }
        # Parquet cannot hold a vector of no numbers, so a robot that senses no joints has no state column.
        self._columns = [column for column in COLUMNS if labels[column.channels] != []]
        self.names = {column.key: labels[column.channels] for column in self._columns}
        fields = [self._field(column) for column in self._columns]
        keys = feature_keys(spec).sensors
        self.sensors = {keys[sensor.name]: sensor for sensor in spec.sensors if not depth.is_video(sensor)}
        """Those that have a column, by its key."""
        for key, sensor in self.sensors.items():
            if len(sensor.shape) > _MOST_AXES:
                raise ConfigError(
                    f"A LeRobot dataset holds arrays of up to {_MOST_AXES} axes, and the sensor "
                    f"'{sensor.name}' has the shape {sensor.shape}."
                )
            self.names[key] = None
            fields.append((key, sensor.dtype, sensor.shape))
        self.dtype = np.dtype(fields)

    def pack(self, step: Step) -> bytes:
        cells = [_cell(column, step) for column in self._columns]
        cells += [_sensor_cell(step, sensor) for sensor in self.sensors.values()]
        return np.array(tuple(cells), self.dtype).tobytes()

    def _field(self, column: Column) -> tuple[str, str, Any]:
        labels = self.names[column.key]
        return column.key, column.dtype, (len(labels),) if labels else ()


def _label(channel: Channel, suffix: str) -> str:
    """A base's channel may have its suffix already, as LeKiwi's `x.vel` does."""
    name = channel.name.removesuffix(f".{suffix}") if channel.action_kind else channel.name
    return f"{name}.{suffix}"


def _own_suffix(channel: Channel) -> str:
    return "pos" if channel.action_kind is None else _ACTION_SUFFIXES.get(channel.action_kind, "pos")


def _reading(step: Step, sensor: Sensor) -> Array:
    """Axes of size 1 may come and go, as in a depth map of (height, width, 1)."""
    value = step.observation.sensors.get(sensor.name)
    reading, shape = np.asarray(value), tuple(size for size in sensor.shape if size > 1)
    if reading.dtype.kind not in "biuf" or reading.squeeze().shape != shape:
        found = "no reading" if value is None else f"{reading.dtype} {reading.shape}"
        raise RecordingFault(
            f"Sensor '{sensor.name}' gave {found}, and the dataset holds {sensor.dtype} {sensor.shape}."
        )
    return reading.reshape(sensor.shape)


def _sensor_cell(step: Step, sensor: Sensor) -> Array:
    reading, dtype = _reading(step, sensor), np.dtype(sensor.dtype)
    if reading.dtype == dtype:
        return reading
    if dtype.kind == "f":
        largest = float(np.finfo(dtype).max)
        return reading.astype(np.float64).clip(-largest, largest).astype(dtype)
    with np.errstate(invalid="ignore"):
        cell = reading.astype(dtype)
    if not np.array_equal(cell, reading):
        raise RecordingFault(f"Sensor '{sensor.name}' gave numbers that its dtype, {dtype}, cannot hold.")
    return cell


def frame_format(source: Source) -> tuple[type[np.generic], tuple[int, ...]]:
    """The dtype and the shape of what `video_frame` returns."""
    if isinstance(source, Camera):
        return np.uint8, (source.height, source.width, 3)
    return np.float32, source.shape[:2]


def video_frame(step: Step, source: Source) -> Array:
    """A camera's image, or depth in metres, in one block of memory."""
    shape = frame_format(source)[1]
    if isinstance(source, Sensor):
        reading = np.ascontiguousarray(_reading(step, source).reshape(shape), np.float32)
        return reading * np.float32(0.001) if depth.is_in_millimetres(source) else reading
    image = step.observation.images.get(source.name)
    if image is None or image.shape != shape or image.dtype != np.uint8:
        found = "no image" if image is None else f"{image.dtype} {image.shape}"
        raise RecordingFault(f"Camera '{source.name}' gave {found}, and the dataset holds uint8 {shape}.")
    return np.ascontiguousarray(image)


class Texts(NamedTuple):
    """The part of a tick that has no fixed size."""

    instruction: str | None = None
    """None stands for the episode's."""
    extras: str = "{}"
    surprise: dict[str, str] | None = None
    """The monitor's maps as text, by camera."""

    @property
    def extras_cell(self) -> str:
        """The maps share the column of the extra values, since they too come and go."""
        if not self.surprise:
            return self.extras
        maps = {SURPRISE_PREFIX + camera: text for camera, text in self.surprise.items()}
        own = json.dumps(maps, separators=(",", ":"))
        return own if self.extras == "{}" else f"{self.extras[:-1]},{own[1:]}"

    def task(self, of_episode: str) -> str:
        return of_episode if self.instruction is None else self.instruction


class ExtrasFormat:
    """Turns extra values into JSON, once for each chunk. NaN and infinity are spelled as `json` does."""

    def __init__(self) -> None:
        self._last: dict[str, Option] = {}
        self._text = "{}"

    def pack(self, extras: Mapping[str, Option]) -> str:
        last = self._last
        if last.keys() != extras.keys() or any(last[name] is not extras[name] for name in last):
            self._last = dict(extras)
            self._text = json.dumps(self._last, default=lambda array: array.tolist(), separators=(",", ":"))
        return self._text
