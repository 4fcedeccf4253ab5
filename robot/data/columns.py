"""The columns of a recorded dataset. To record something new, add a line to `COLUMNS`."""

import math
import re
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np

from policyloop.robot.backend import Observation
from policyloop.robot.data import depth
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import ActionKind, RobotSpec, names
from policyloop.robot.step import LARGEST, Step

STATE = "observation.state"
ACTION = "action"
COMMAND = "trace.command"
REPEATED = "trace.repeated"
DONE = "next.done"
REWARD = "next.reward"
TERMINATED = "next.terminated"
TRUNCATED = "next.truncated"
EXTRAS = "trace.extras"
"""A JSON object as text: a policy's extra values may come, go and change shape, and a column may not."""

CAMERA_PREFIX = "observation.images."
SENSOR_PREFIX = "observation."
_UNSAFE = re.compile(r'[/\\:*?"<>|\x00-\x1f]|[. ]$')
"""LeRobot refuses a slash, and a video's key names a folder, on any system."""
_LONGEST_NAME_BYTES = 200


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


# LeRobot feeds keys that start with "observation" or "action" to the model, and reads float64 as float32.
COLUMNS = (
    Column(STATE, "float32", lambda step: step.observation.state, STATE),
    Column(ACTION, "float32", lambda step: step.sent, ACTION),
    Column("next.success", "bool", lambda step: step.success),
    Column(DONE, "bool"),
    Column("intervention", "bool", lambda step: step.intervention),
    Column(COMMAND, "float32", lambda step: step.command, COMMAND),
    Column("trace.requested_action", "float32", lambda step: step.requested, ACTION),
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
                    f"Rename the {kind}."
                )
            owners[key] = f"the {kind} '{name}'"
    return keys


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
        suffix = _ACTION_SUFFIXES.get(spec.action_kind, "pos")
        labels: dict[str | None, list[str] | None] = {
            STATE: [f"{channel.name}.pos" for channel in spec.state],
            ACTION: [f"{channel.name}.{'pos' if channel.is_gripper else suffix}" for channel in spec.action],
            COMMAND: [f"{channel.name}.pos" for channel in spec.command],
            None: None,
        }
        # Parquet cannot hold a vector of no numbers, so a robot that senses no joints has no state column.
        self._columns = [column for column in COLUMNS if labels[column.channels] != []]
        self.names = {column.key: labels[column.channels] for column in self._columns}
        self.dtype = np.dtype([self._field(column) for column in self._columns])

    def pack(self, step: Step) -> bytes:
        return np.array(tuple(_cell(column, step) for column in self._columns), self.dtype).tobytes()

    def _field(self, column: Column) -> tuple[str, str, Any]:
        labels = self.names[column.key]
        return column.key, column.dtype, (len(labels),) if labels else ()
