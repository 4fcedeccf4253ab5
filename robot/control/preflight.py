"""What is checked before anything moves: the age of observations, and the policy's first action."""

import math
import statistics
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from policyloop.robot.backend import Backend, Observation
from policyloop.robot.control.clocks import TimeSource
from policyloop.robot.control.safety import SafetySettings
from policyloop.robot.errors import ConfigError, for_caller
from policyloop.robot.spec import ActionKind, Array, Channel, RobotSpec, names

_WAYS_TO_DECLARE = (
    "Mapping(joints='lerobot_deg'), joints='lerobot_range', joints='deg', gripper='percent' or relative=True",
    "mapping=lerobot_degrees, mapping=lerobot_range, mapping.joints=deg, mapping.gripper=percent or "
    "mapping.relative=true",
)
_M_PER_RAD = 0.25
_BOUNDS_A_STEP = 10
"""An increment or an opening is implausible this many times beyond its bounds, where the limit is 1."""


@dataclass(frozen=True)
class Survey:
    """Durations are medians."""

    observation: Observation
    read_ms: float
    age_ms: float
    camera_rates_hz: dict[str, float]
    """New frames a second that the loop would see, for cameras that stamp them."""


def survey(backend: Backend, ticks: int = 7, source: TimeSource = time) -> Survey:
    reads_ms, ages_ms = [], []
    stamps: dict[str, set[int]] = {}
    for _ in range(ticks):
        began_ns = source.monotonic_ns()
        observation = backend.observe()
        reads_ms.append((source.monotonic_ns() - began_ns) / 1e6)
        ages_ms.append(max(0, began_ns - observation.capture_ns) / 1e6)
        for name, stamp_ns in observation.image_ns.items():
            stamps.setdefault(name, set()).add(stamp_ns)
        source.sleep(max(0.0, backend.spec.period_s - reads_ms[-1] / 1000))
    rates_hz = {name: (len(ns) - 1) * 1e9 / max(1, max(ns) - min(ns)) for name, ns in stamps.items()}
    return Survey(observation, statistics.median(reads_ms), statistics.median(ages_ms), rates_hz)


def blank_observation(robot: RobotSpec, source: TimeSource) -> Observation:
    """Grey images, and each joint as near to zero as it can be."""
    state = np.array([min(max(0.0, c.low or 0.0), c.high or math.inf) for c in robot.state], np.float32)
    images = {c.name: np.full((c.height, c.width, 3), 128, np.uint8) for c in robot.cameras}
    sensors = {sensor.name: np.zeros(sensor.shape, sensor.dtype) for sensor in robot.sensors}
    return Observation(state, images, source.monotonic_ns(), sensors=sensors)


def require_fresh(found: Survey, rate_hz: float, safety: SafetySettings) -> None:
    if found.read_ms > 1000 / rate_hz:
        raise ConfigError(
            f"Reading the robot takes {found.read_ms:.0f} ms, longer than a tick at {rate_hz:g} Hz. Check "
            "the cable and the USB adapter's latency timer, and what else this computer is running."
        )
    if found.age_ms > safety.stale_after_ms:
        raise ConfigError(
            f"Observations are {found.age_ms:.0f} ms old when they arrive, so the arm would only hold. "
            f"Check the cameras, or raise safety.stale_after_ms from {safety.stale_after_ms:g}."
        )


def require_plausible(
    robot: RobotSpec, action: Array, state: Array, start_pose: Mapping[str, float], limit: float
) -> None:
    """Refuse a first action which shows that the policy means other units than the robot's.

    `limit` is in radians. A joint may be near either its measured position or its start pose.
    """
    pose = dict(zip(names(robot.state), state.tolist(), strict=True))
    if problems := list(_problems(robot, action, pose, start_pose, limit)):
        raise ConfigError(
            f"The policy's first action is implausible: {'; '.join(problems[:3])}. Its units, zero or joint "
            f"order probably differ from the robot's. Declare them, such as with "
            f"{for_caller(*_WAYS_TO_DECLARE)}. If it really means that, raise safety.max_first_step."
        )


def _problems(
    robot: RobotSpec, action: Array, pose: Mapping[str, float], start_pose: Mapping[str, float], limit: float
) -> Iterator[str]:
    for channel, kind, value in zip(robot.action, robot.action_kinds, action.tolist(), strict=True):
        name, unit = channel.name, channel.unit
        if channel.is_gripper or kind.is_incremental:
            if abs(value) > (2 if channel.is_gripper else _BOUNDS_A_STEP) * limit * _bound(channel):
                yield f"it asks {value:.3g} of '{name}', which takes {channel.low:.3g} to {channel.high:.3g}"
        elif name in pose and _is_a_place(channel, kind):
            gap = min(abs(value - pose[name]), abs(value - start_pose.get(name, math.inf)))
            if gap > limit * (_M_PER_RAD if unit == "m" else 1):
                yield f"it sends '{name}' to {value:.3g} {unit}, from {pose[name]:.3g}"


def _bound(channel: Channel) -> float:
    return math.inf if channel.low is None or channel.high is None else max(-channel.low, channel.high)


def _is_a_place(channel: Channel, kind: ActionKind) -> bool:
    """A rotation has several notations that are far apart, and other units have no known size."""
    return channel.unit == "m" or (channel.unit == "rad" and kind is ActionKind.JOINT_POSITION)
