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
from policyloop.robot.readings import curves, is_picture
from policyloop.robot.spec import ActionKind, Array, RobotSpec, names
from policyloop.robot.step import Step
from policyloop.robot.subscriber import Subscriber

_LONGEST_TEXT = 2000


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
    reward: float | None
    sensors: dict[str, dict[str, float | None]]
    """The curves of each sensor that is no picture."""
    extras: dict[str, dict[str, float | None]]
    """Likewise for those of the policy's extra values that are numbers."""


class Telemetry(Subscriber):
    """Follows the episodes of every loop on `loop`'s robot, except those of a blinded trial."""

    def __init__(self, loop: ControlLoop, arms: Sequence[Arm]) -> None:
        self.step: Step | None = None
        self.error: BaseException | None = None
        """What cut the last episode short."""
        self.is_rolling = False
        self.episode: dict[str, Any] | None = None
        """Of the episode under way, or else the last: its instruction, its reward, and the extra texts."""
        self._loop, self._arms = loop, arms
        self._sensors = [sensor for sensor in loop.backend.spec.sensors if not is_picture(sensor)]
        self._step_instruction: str | None = None
        self._ticks: deque[Tick] = deque(maxlen=KEPT_TICKS)
        self._timing: Timing | None = None

    def on_episode_start(self, robot: RobotSpec, episode: EpisodeResult) -> None:
        self.step, self._timing, self.is_rolling = None, self._newest_timing(), True
        self.episode = {"instruction": episode.instruction, "reward": None, "texts": {}}
        self._step_instruction = episode.instruction

    def note_instruction(self, instruction: str) -> None:
        """Steps arrive a tick late, and in a pause not at all."""
        assert self.episode is not None
        self.episode["instruction"] = instruction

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
            reward=None if step.reward is None else _number(step.reward),
            sensors={s.name: curves(step.observation.sensors[s.name], s.kind) for s in self._sensors},
            extras={name: curves(value) for name, value in step.extras.items() if not isinstance(value, str)},
        )
        self._ticks.append(tick)
        self._note_episode(step, tick.reward)

    def _note_episode(self, step: Step, reward: float | None) -> None:
        assert self.episode is not None
        if step.instruction not in (None, self._step_instruction):
            self.episode["instruction"] = self._step_instruction = step.instruction
        if reward is not None:
            self.episode["reward"] = _number((self.episode["reward"] or 0.0) + reward)
        if step.chunk >= 0:
            texts = {name: v[:_LONGEST_TEXT] for name, v in step.extras.items() if isinstance(v, str)}
            self.episode["texts"] = texts

    def on_episode_end(self, episode: EpisodeResult, error: BaseException | None) -> None:
        self.step, self.error, self.is_rolling = None, error, False

    def ticks(self, since: int) -> list[Tick]:
        return [tick for tick in self._ticks if tick.serial > since]

    def measured(self) -> dict[str, float]:
        seen = self._loop.robot.observation
        return {} if seen is None else _named(self._loop.backend.spec.state, seen.state)

    def joints(self) -> list[dict[str, Any]]:
        robot, measured, held = self._loop.backend.spec, self.measured(), self._loop.robot.safety.held
        placed = position_targets(robot, held)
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


def position_targets(robot: RobotSpec, command: Array) -> dict[str, float]:
    """The part of a command that is joint positions. A gripper counts only beside other such joints."""
    if robot.action_kind is not ActionKind.JOINT_POSITION and not any(
        channel.action_kind is ActionKind.JOINT_POSITION for channel in robot.action
    ):
        return {}
    targets = zip(names(robot.action), command.tolist(), robot.action_kinds, strict=True)
    return {name: target for name, target, kind in targets if kind is ActionKind.JOINT_POSITION}


def _named(channels: Sequence[Any], values: Array) -> dict[str, float]:
    return dict(zip(names(channels), values.tolist(), strict=False))


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
