"""Step mode: one chunk is planned with the arm held, shown, and played only on commit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from policyloop.robot.backend import Observation
from policyloop.robot.console.station import Station
from policyloop.robot.control.episode import Episode
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.control.scheduler import InFlight
from policyloop.robot.control.strategies import RequestOptions
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import ActionKind, Array, names

_SETTLE_S = 0.3
"""An arm that has just played a step is still on its way."""
_MOVED = 0.02
"""A joint that is this share of its range from where it was seen makes a preview stale."""


@dataclass(frozen=True)
class Plan:
    rows: Array
    origin: Array
    """The joints when it was asked for."""
    held: Array
    """The command that held the arm then."""
    shown: dict[str, Any]


class Stepper:
    def __init__(self, station: Station) -> None:
        self.plan: Plan | None = None
        self._station = station
        self._has_history = False
        self._count = 0

    def forget(self) -> None:
        """Something else has the arm, so the policy's history no longer holds either."""
        self.plan, self._has_history = None, False

    def is_stale(self, plan: Plan) -> bool:
        loop = self._station.rig.loop
        spans = [1.0 if c.low is None or c.high is None else c.high - c.low for c in loop.backend.spec.state]
        pushed = np.abs(_seen(loop).state - plan.origin) > _MOVED * np.array(spans)
        return bool(pushed.any()) or not np.allclose(loop.robot.safety.held, plan.held, atol=1e-4)

    def require_fresh(self, plan: Plan) -> None:
        if self.is_stale(plan):
            raise ConfigError("The arm has moved since this chunk was planned. Preview another.")

    def preview(self, seed: int) -> None:
        loop, self.plan = self._station.rig.loop, None
        loop.robot.engage()
        if not self._has_history:
            loop.controller.reset(seed, loop.instruction)
            self._has_history = True
        for _ in range(0 if loop.backend.simulated else round(_SETTLE_S * loop.clock.rate_hz)):
            loop.robot.idle()
        origin = (loop.robot.observe() if loop.backend.simulated else _seen(loop)).state
        if (rows := self._infer(loop)) is not None:
            self._count += 1
            held = loop.robot.safety.held
            rows = loop.controller.action_space.align(rows, held)
            self.plan = Plan(rows[: loop.controller.horizon], origin, held, self._show(loop, rows))

    def commit(self, plan: Plan, seed: int) -> EpisodeResult:
        """The monitor watches, and an alarm ends the step. A corrector would change what was shown."""
        self.require_fresh(plan)
        loop = self._station.rig.loop

        def is_over() -> bool:
            return not loop.controller.scheduler.timeline or bool(episode.result.alarm_causes)

        episode = Episode(loop, seed, self._station.telemetry.note, should_stop=is_over, actions=plan.rows)
        return episode.run(in_place=True)

    def _infer(self, loop: ControlLoop) -> Array | None:
        inference, space, safety = loop.controller.inference, loop.controller.action_space, loop.robot.safety
        request: InFlight | None = None
        try:
            while not self._station.desk.should_stop():
                inference.note(space.view(_seen(loop)), space.to_action(safety.held, safety.held), True)
                if request is None and not safety.is_stale:
                    inference.send(request := InFlight(RequestOptions(), 0, self._count))
                if request is not None and inference.poll(request):
                    if (rows := inference.actions(request)) is not None:
                        return rows
                    request = None
                loop.robot.idle()
            return None
        finally:
            inference.cancel(request)

    def _show(self, loop: ControlLoop, rows: Array) -> dict[str, Any]:
        """In the backend's terms, and before the safety stage, which may yet clip them."""
        loop.controller.action_space.restart()
        commands, robot = [loop.robot.safety.held], loop.backend.spec
        for row in rows:
            command = loop.controller.action_space.to_command(row, commands[-1])
            commands.append(commands[-1] if command is None else command)
        channels, placed = names(robot.action), robot.action_kind is ActionKind.JOINT_POSITION
        poses = [dict(zip(channels, command.tolist(), strict=True)) for command in commands]
        return {
            "number": self._count,
            "channels": channels,
            "commands": np.round(commands, 4).tolist(),
            "plays": min(loop.controller.horizon, len(rows)),
            "skeletons": [self._station.telemetry.skeletons(pose if placed else {}) for pose in poses],
        }


def _seen(loop: ControlLoop) -> Observation:
    assert loop.robot.observation is not None
    return loop.robot.observation
