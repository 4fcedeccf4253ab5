"""The Debug view: run an episode, step through chunks, jog joints and change the settings."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from policyloop.robot.backend import Observation
from policyloop.robot.console import commands
from policyloop.robot.console.session import RunDirectory, Session
from policyloop.robot.console.state_machine import Job, Phase
from policyloop.robot.console.telemetry import position_targets
from policyloop.robot.control.loop import ControlLoop, Episode
from policyloop.robot.control.operator import Signal
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.control.scheduler import InFlight
from policyloop.robot.control.strategies import RequestOptions
from policyloop.robot.errors import ConfigError, StopReason, unknown_name
from policyloop.robot.evaluation.runner import Recording, needs_attendance
from policyloop.robot.spec import Array, names

_SETTLE_S = 0.3
"""An arm that has just executed a step is still on its way."""
_MOVED = 0.02
"""A joint that is this share of its range from where it was seen makes a preview stale."""


@dataclass(frozen=True)
class Preview:
    actions: Array
    origin: Array
    """The joints when it was asked for."""
    held: Array
    """The command that held the arm then."""
    shown: dict[str, Any]
    """What the page is told of it."""


class StepMode:
    """One chunk is predicted with the arm held, shown, and executed only on commit."""

    def __init__(self, session: Session) -> None:
        self.preview: Preview | None = None
        self._session, self._machine = session, session.machine
        self._has_history = False
        self._count = 0

    def forget(self) -> None:
        """Something else has the arm, so the policy's history no longer holds either."""
        self.preview, self._has_history = None, False

    def is_stale(self, preview: Preview) -> bool:
        loop = self._session.loop
        spans = [1.0 if c.low is None or c.high is None else c.high - c.low for c in loop.backend.spec.state]
        pushed = np.abs(_observation(loop).state - preview.origin) > _MOVED * np.array(spans)
        return bool(pushed.any()) or not np.allclose(loop.robot.safety.held, preview.held, atol=1e-4)

    def require_fresh(self, preview: Preview) -> None:
        if self.is_stale(preview):
            raise ConfigError("The arm has moved since this chunk was predicted. Preview another.")

    def predict(self, seed: int) -> None:
        loop, self.preview = self._session.loop, None
        loop.robot.engage()
        if not self._has_history:
            loop.controller.reset(seed, loop.instruction)
            self._has_history = True
        for _ in range(0 if loop.backend.simulated else round(_SETTLE_S * loop.clock.rate_hz)):
            loop.robot.idle()
        origin = (loop.robot.observe() if loop.backend.simulated else _observation(loop)).state
        if (actions := self._infer(loop)) is not None:
            self._count += 1
            held = loop.robot.safety.held
            actions = loop.controller.action_space.align(actions, held)
            shown = loop.robot.hold_during(partial(self._show, loop, actions, held))  # It may solve IK.
            self.preview = Preview(actions[: loop.controller.horizon], origin, held, shown)

    def commit(self, preview: Preview, seed: int) -> EpisodeResult:
        """The monitor watches, and an alarm ends the step. A corrector would change what was shown."""
        self.require_fresh(preview)
        loop = self._session.loop

        def is_over() -> bool:
            return not loop.controller.scheduler.timeline or bool(episode.result.alarm_causes)

        episode = Episode(loop, seed, should_stop=is_over, actions=preview.actions)
        return episode.run(in_place=True)

    def _infer(self, loop: ControlLoop) -> Array | None:
        inference, space, safety = loop.controller.inference, loop.controller.action_space, loop.robot.safety
        request: InFlight | None = None
        try:
            while not self._machine.should_stop():
                inference.note(
                    space.view(_observation(loop)), space.to_action(safety.held, safety.held), True
                )
                # A simulator stands still meanwhile, so its observation cannot be out of date.
                if request is None and (loop.backend.simulated or not safety.is_stale):
                    inference.send(request := InFlight(RequestOptions(), 0, self._count))
                inference.receive()
                if request is not None and inference.has_landed(request):
                    if (actions := inference.actions(request)) is not None:
                        return actions
                    request = None
                loop.robot.idle()
            return None
        finally:
            inference.cancel([] if request is None else [request])

    def _show(self, loop: ControlLoop, actions: Array, held: Array) -> dict[str, Any]:
        """In the backend's terms, and before the safety stage, which may yet clip them."""
        loop.controller.action_space.restart()
        targets, robot = [held], loop.backend.spec
        for action in actions:
            command = loop.controller.action_space.to_command(action, targets[-1])
            targets.append(targets[-1] if command is None else command)
        poses = [position_targets(robot, command) for command in targets]
        return {
            "number": self._count,
            "channels": names(robot.action),
            "commands": np.round(targets, 4).tolist(),
            "plays": min(loop.controller.horizon, len(actions)),
            "skeletons": [self._session.telemetry.skeletons(pose) for pose in poses],
        }


def _observation(loop: ControlLoop) -> Observation:
    assert loop.robot.observation is not None
    return loop.robot.observation


class Debug:
    def __init__(self, session: Session) -> None:
        self.step_mode, self.directory = StepMode(session), RunDirectory("debug", session)
        self._session, self._machine, self._robot = session, session.machine, session.robot
        self._seed = session.seed
        self._seeds = itertools.count(self._seed)
        self._home: Mapping[str, float] = self._robot.start_pose
        self._running_with: commands.Configure | None = None
        self.handlers: dict[type, Callable[[Any], None]] = {
            commands.Run: lambda _: self.run(),
            commands.Reset: lambda _: self._move(self.stage),
            commands.Home: self._go_home,
            commands.Jog: self._jog,
            commands.Preview: self._preview,
            commands.Commit: self._commit,
            commands.Drop: self._drop,
            commands.Configure: self._configure,
        }

    def describe(self) -> dict[str, Any]:
        preview = self.step_mode.preview
        shown = None if preview is None else preview.shown | {"stale": self.step_mode.is_stale(preview)}
        return {"seed": self._seed, "has_home": bool(self._home), "preview": shown}

    def stage(self) -> None:
        """Set up the next seed's scene, which on a physical arm is a slow move to the start pose."""
        backend, self._seed = self._session.loop.backend, next(self._seeds)
        self.step_mode.forget()
        self._robot.engage()
        self._robot.prepare(self._seed, True, self._machine.should_halt)
        self._end_after_outage()
        self._session.is_staged = backend.simulated or not self._machine.should_halt()
        if backend.simulated and self._targets():
            self._home = self._targets()

    def run(self) -> None:
        """Carry on with a paused episode, unless the settings have changed. Otherwise begin one."""
        self._require_held()
        if self._machine.phase is Phase.PAUSED and self._running_with is self._session.chosen:
            self._machine.signal(Signal.GO)
        else:
            self.step_mode.forget()
            self._session.rolling_loop = self._session.loop
            self._machine.start("debug", Phase.RUNNING, self._roll_out)

    def _roll_out(self) -> None:
        if not self._session.is_staged:
            self.stage()
        if self._machine.should_halt():
            return
        loop, self._running_with = self._session.loop, self._session.chosen
        log = self._robot.hold_during(partial(self.directory.open, loop))
        recording = Recording(log, scored=False, has_judge=not needs_attendance(loop.backend))
        self._conclude(Episode(loop, self._seed, recording).run(in_place=True))

    def _conclude(self, result: EpisodeResult) -> None:
        """An episode that was only interrupted leaves the scene for the next one to carry on in."""
        if result.stop_reason is not StopReason.INTERRUPTED:
            self._session.is_staged = False
            self._machine.notice = f"Seed {result.seed} ended: {result.stop_reason}. {result.cause}".strip()

    def _move(self, job: Job) -> None:
        self._machine.require(Phase.IDLE, Phase.PAUSED, Phase.MOVING, activity="debug")
        self._machine.start("debug", Phase.MOVING, job)

    def _move_to(self, pose: Callable[[], Mapping[str, float]]) -> None:
        self._robot.engage()
        self._robot.move_to(pose(), self._machine.should_halt)
        self._end_after_outage()

    def _end_after_outage(self) -> None:
        if (outage := self._robot.safety.outage) is not None:
            self._machine.explain_pause(str(outage))
            self._machine.end()

    def _go_home(self, _: commands.Home) -> None:
        if not self._home:
            raise ConfigError("This robot has no home. Give it one with backend.start_pose.")
        self._move(partial(self._move_to, lambda: self._home))

    def _jog(self, jog: commands.Jog) -> None:
        robot = self._session.loop.backend.spec
        if not self._targets():
            raise ConfigError(f"Jogging needs a backend that takes joint positions, not {robot.action_kind}.")
        if (joint := next((c for c in robot.action if c.name == jog.joint), None)) is None:
            raise unknown_name("joint", jog.joint, names(robot.action))
        if joint.name not in self._targets():
            kind = robot.action_kinds[robot.action.index(joint)]
            raise ConfigError(
                f"Only a joint that takes positions can be jogged. '{joint.name}' takes {kind}."
            )
        low = -math.inf if joint.low is None else joint.low
        high = math.inf if joint.high is None else joint.high
        if not abs(jog.by) <= (most := min(1.0, high - low)):
            raise ConfigError(f"One jog moves '{joint.name}' by at most {most:.3g} {joint.unit}.")

        def pose() -> dict[str, float]:
            now = self._targets()[joint.name]
            return {joint.name: min(max(now + jog.by, low), high)}

        self._move(partial(self._move_to, pose))

    def _targets(self) -> dict[str, float]:
        return position_targets(self._session.loop.backend.spec, self._robot.safety.held)

    def _preview(self, _: commands.Preview) -> None:
        self._require_held()
        if self._session.loop.teleoperation_only:
            raise ConfigError("With policy=none there is no chunk to preview.")
        self._machine.start("debug", Phase.PLANNING, self._predict)

    def _predict(self) -> None:
        if not self._session.is_staged and self._session.loop.backend.simulated:
            self.stage()
        self.step_mode.predict(self._seed)

    def _commit(self, commit: commands.Commit) -> None:
        self._machine.require(Phase.IDLE)
        if (preview := self.step_mode.preview) is None or preview.shown["number"] != commit.number:
            raise ConfigError(f"Preview {commit.number} is not the one on show.")
        self.step_mode.require_fresh(preview)
        self.step_mode.preview = None
        self._machine.start("debug", Phase.STEPPING, partial(self._step, preview))

    def _step(self, preview: Preview) -> None:
        self._session.is_staged = True
        result = self.step_mode.commit(preview, self._seed)
        if result.alarm_causes:
            self._machine.notice = f"The monitor ended the step ({result.alarm_causes[0]})."
        elif result.ticks - result.stalled_ticks < len(preview.actions) and not self._machine.notice:
            self._machine.notice = "The step ended before its last action."
        self._conclude(result)

    def _drop(self, _: commands.Drop) -> None:
        self.step_mode.preview = None

    def _configure(self, change: commands.Configure) -> None:
        self._require_held()
        self._robot.hold_during(partial(self._session.configure, change))
        self.step_mode.forget()

    def _require_held(self) -> None:
        if self._session.is_blind:
            raise ConfigError("That could give the trial away, so it has to wait until the trial is over.")
        self._machine.require(Phase.IDLE, Phase.PAUSED, activity="debug")
