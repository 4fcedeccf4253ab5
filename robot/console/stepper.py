"""Step mode: one chunk is planned with the arm held, shown, and played only on commit."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from robot.backend import Observation
from robot.console.station import Station
from robot.control.episode import Episode
from robot.control.exchange import Exchange
from robot.control.loop import ControlLoop
from robot.control.planner import Ticket
from robot.control.result import EpisodeResult
from robot.control.strategies import Order, Progress, Strategy
from robot.control.timeline import Chunk
from robot.errors import ConfigError
from robot.link import NoLink
from robot.spec import ActionKind, Array, names
from robot.step import Step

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


class _Given(Strategy):
    """Plays `rows` once, and asks for nothing."""

    name = "step"

    def __init__(self, rows: Array) -> None:
        self._rows = rows
        self.spent = False

    def ask(self, progress: Progress) -> None:
        if progress.tick == 0:
            progress.timeline.splice(Chunk(self._rows, 0, 0, 0), 0)
        self.spent = len(progress.timeline) <= 1


class Stepper:
    def __init__(self, station: Station) -> None:
        self.plan: Plan | None = None
        self._station = station
        self._exchange: Exchange | None = None
        self._count = 0

    def forget(self) -> None:
        """Something else has the arm, so the policy's history no longer holds either."""
        self.plan = self._exchange = None

    def is_stale(self, plan: Plan) -> bool:
        loop = self._station.rig.loop
        spans = [1.0 if c.low is None or c.high is None else c.high - c.low for c in loop.backend.spec.state]
        pushed = np.abs(_seen(loop).state - plan.origin) > _MOVED * np.array(spans)
        return bool(pushed.any()) or not np.allclose(loop.drive.holding, plan.held, atol=1e-4)

    def require_fresh(self, plan: Plan) -> None:
        if self.is_stale(plan):
            raise ConfigError("The arm has moved since this chunk was planned. Preview another.")

    def preview(self, seed: int) -> None:
        loop, self.plan = self._station.rig.loop, None
        loop.drive.engage()
        if self._exchange is None:
            loop.link.reset(seed)
            self._exchange = loop.new_exchange(seed)
        for _ in range(0 if loop.backend.simulated else round(_SETTLE_S * loop.clock.rate_hz)):
            loop.drive.idle()
        origin = loop.drive.sense().state
        try:
            rows = self._ask(loop, self._exchange)
        finally:
            self._exchange.void()
        if rows is not None:
            self._count += 1
            rows = loop.space.align(rows, loop.drive.holding)
            self.plan = Plan(rows[: loop.horizon], origin, loop.drive.holding, self._show(loop, rows))

    def commit(self, plan: Plan, seed: int) -> EpisodeResult:
        """The monitor watches, and an alarm ends the step. A corrector would change what was shown."""
        self.require_fresh(plan)
        loop, given = copy.copy(self._station.rig.loop), _Given(plan.rows)
        loop.strategy, loop.link, loop.corrector, loop.pilot = given, NoLink(loop.spec), None, None
        executed = _holding(loop)

        def note(step: Step) -> None:
            nonlocal executed
            self._station.telemetry.note(step)
            if self._exchange is not None:
                self._exchange.note(step.observation, executed)
            executed = step.sent

        def is_over() -> bool:
            return given.spent or bool(episode.result.alarm_causes)

        episode = Episode(loop, seed, note, is_over)
        return episode.run(in_place=True)

    def _ask(self, loop: ControlLoop, exchange: Exchange) -> Array | None:
        asked = False
        while not self._station.desk.should_stop():
            exchange.note(loop.space.view(_seen(loop)), _holding(loop))
            if not asked and not loop.drive.stale:
                exchange.send(Ticket(Order(), 0, self._count, None))
                asked = True
            if (answer := exchange.collect()) is not None:
                if answer[1] is not None:
                    return answer[1]
                asked = False
            loop.drive.idle()
        return None

    def _show(self, loop: ControlLoop, rows: Array) -> dict[str, Any]:
        """In the backend's terms, and before the safety stage, which may yet clip them."""
        loop.space.restart()
        commands, robot = [loop.drive.holding], loop.backend.spec
        for row in rows:
            command = loop.space.to_command(row, commands[-1])
            commands.append(commands[-1] if command is None else command)
        channels, placed = names(robot.action), robot.action_kind is ActionKind.JOINT_POSITION
        poses = [dict(zip(channels, command.tolist(), strict=True)) for command in commands]
        return {
            "number": self._count,
            "channels": channels,
            "commands": np.round(commands, 4).tolist(),
            "plays": min(loop.horizon, len(rows)),
            "skeletons": [self._station.telemetry.skeletons(pose if placed else {}) for pose in poses],
        }


def _seen(loop: ControlLoop) -> Observation:
    assert loop.drive.seen is not None
    return loop.drive.seen


def _holding(loop: ControlLoop) -> Array:
    return loop.space.to_action(loop.drive.holding, loop.drive.holding)
