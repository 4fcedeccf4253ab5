"""What the page shows of the arm. Apart from a few numbers a tick, it is worked out only on request."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from policyloop.robot.console.channel import KEPT_TICKS
from policyloop.robot.control.latency import Timing
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.kinematics import Arm
from policyloop.robot.spec import ActionKind, Array, RobotSpec, names
from policyloop.robot.step import Step
from policyloop.robot.subscriber import Subscriber


class Tick(Struct):
    serial: int
    """Counts on from one episode to the next."""
    first: bool
    """Whether it begins an episode or a step, and so does not follow on from the one before."""
    state: list[float]
    score: float | None
    threshold: float | None
    alarm: bool
    stalled: bool
    age_ms: float | None
    """Of the observation that the action was predicted from."""
    reply_ms: float | None
    """The round trip of a reply that has just landed, without injected latency."""


class Telemetry(Subscriber):
    """Follows the episodes of every loop on `loop`'s robot, except those of a blinded trial."""

    def __init__(self, loop: ControlLoop, arms: Sequence[Arm]) -> None:
        self.step: Step | None = None
        self.error: BaseException | None = None
        """What cut the last episode short."""
        self._loop, self._arms = loop, arms
        self._ticks: deque[Tick] = deque(maxlen=KEPT_TICKS)
        self._timing: Timing | None = None

    def on_episode_start(self, robot: RobotSpec, episode: EpisodeResult) -> None:
        self.step, self._timing = None, self._newest_timing()

    def on_step(self, step: Step) -> None:
        timing = self._newest_timing()
        landed = timing is not None and timing is not self._timing
        self.step, self._timing = step, timing
        tick = Tick(
            serial=self._ticks[-1].serial + 1 if self._ticks else 1,
            first=step.tick == 0,
            state=step.observation.state.tolist(),
            score=_number(step.monitor_score),
            threshold=_number(step.monitor_threshold),
            alarm=step.alarm,
            stalled=step.stalled,
            age_ms=None if step.chunk < 0 else 1000 * step.observation_age / self._loop.clock.rate_hz,
            reply_ms=timing.round_trip_ms if timing and landed else None,
        )
        self._ticks.append(tick)

    def on_episode_end(self, episode: EpisodeResult, error: BaseException | None) -> None:
        self.step, self.error = None, error

    def ticks(self, since: int) -> list[Tick]:
        return [tick for tick in self._ticks if tick.serial > since]

    def measured(self) -> dict[str, float]:
        seen = self._loop.robot.observation
        return {} if seen is None else _named(self._loop.backend.spec.state, seen.state)

    def joints(self) -> list[dict[str, Any]]:
        robot, measured, held = self._loop.backend.spec, self.measured(), self._loop.robot.safety.held
        placed = _named(robot.action, held) if robot.action_kind is ActionKind.JOINT_POSITION else {}
        return [
            {"name": c.name, "unit": c.unit, "low": c.low, "high": c.high, "jogs": c.name in placed}
            | {
                "measured": measured.get(c.name),
                "sent": placed.get(c.name) if self._loop.robot.is_engaged else None,
            }
            for c in robot.state
        ]

    def skeletons(self, pose: dict[str, float]) -> list[list[list[float]]]:
        """Each arm's points, from its base to its end effector."""
        arms = [arm for arm in self._arms if pose.keys() >= set(arm.names)]
        return [arm.skeleton(np.array([pose[name] for name in arm.names])).round(4).tolist() for arm in arms]

    def _newest_timing(self) -> Timing | None:
        timings = self._loop.controller.inference.timings
        return timings[-1] if timings else None


def _named(channels: Sequence[Any], values: Array) -> dict[str, float]:
    return dict(zip(names(channels), values.tolist(), strict=False))


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
