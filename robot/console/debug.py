"""The Debug view: run, step, move by hand and change the settings."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from policyloop.robot.console import commands
from policyloop.robot.console.desk import Job, Phase
from policyloop.robot.console.station import Shelf, Station
from policyloop.robot.console.stepper import Plan, Stepper
from policyloop.robot.control.episode import Episode
from policyloop.robot.control.operator import Signal
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import ConfigError, Fault, RecordingFault, StopReason, unknown_name
from policyloop.robot.evaluation.results import is_decided
from policyloop.robot.spec import ActionKind, names
from policyloop.robot.step import Step


class Debug:
    def __init__(self, station: Station) -> None:
        self.stepper, self.shelf = Stepper(station), Shelf("debug", station.rig)
        self._station, self._desk, self._robot = station, station.desk, station.rig.loop.robot
        self._seed = station.rig.seed
        self._seeds = itertools.count(self._seed)
        self._home: Mapping[str, float] = self._robot.start_pose
        self._playing_with: commands.Configure | None = None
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
        plan = self.stepper.plan
        preview = None if plan is None else plan.shown | {"stale": self.stepper.is_stale(plan)}
        return {"seed": self._seed, "has_home": bool(self._home), "preview": preview}

    def stage(self) -> None:
        robot, self._seed = self._station.rig.loop.backend, next(self._seeds)
        self.stepper.forget()
        self._robot.engage()
        self._robot.prepare(self._seed, True, self._desk.should_halt)
        self._end_after_outage()
        self._station.staged = robot.simulated or not self._desk.should_halt()
        if robot.simulated and robot.spec.action_kind is ActionKind.JOINT_POSITION:
            self._home = self._targets()

    def run(self) -> None:
        self._require_held()
        if self._desk.phase is Phase.PAUSED and self._playing_with is self._station.rig.chosen:
            self._desk.signal(Signal.GO)
        else:
            self.stepper.forget()
            self._desk.start("debug", Phase.RUNNING, self._play)

    def _play(self) -> None:
        if not self._station.staged:
            self.stage()
        if self._desk.should_halt():
            return
        loop, self._playing_with = self._station.rig.loop, self._station.rig.chosen
        log = self._robot.hold_during(lambda: self.shelf.open(loop))

        def keep(step: Step) -> None:
            if log.recorder is not None:
                log.recorder.add(step)
            self._station.telemetry.note(step, episode.last_timing)

        episode = Episode(loop, self._seed, keep)
        log.begin(episode.result, scored=False)
        try:
            self._conclude(episode.run(in_place=True))
        except Fault as fault:
            store = (
                log.add if episode.result.ticks and not isinstance(fault, RecordingFault) else log.add_fault
            )
            self._robot.hold_during(lambda: store(episode.result))
            raise
        store = log.add if episode.result.ticks and not _redone(episode.result) else log.drop
        self._robot.hold_during(lambda: store(episode.result))

    def _conclude(self, result: EpisodeResult) -> None:
        if is_decided(result) or _redone(result):
            self._station.staged = False
            self._desk.notice = f"Seed {result.seed} ended: {result.stop_reason}. {result.cause}".strip()

    def _move(self, job: Job) -> None:
        self._desk.require(Phase.IDLE, Phase.PAUSED, Phase.MOVING, activity="debug")
        self._desk.start("debug", Phase.MOVING, job)

    def _move_to(self, pose: Callable[[], Mapping[str, float]]) -> None:
        self._robot.engage()
        self._robot.move_to(pose(), self._desk.should_halt)
        self._end_after_outage()

    def _end_after_outage(self) -> None:
        if (outage := self._robot.safety.outage) is not None:
            self._desk.explain_pause(str(outage))
            self._desk.end()

    def _go_home(self, _: commands.Home) -> None:
        if not self._home:
            raise ConfigError("This robot has no home. Give it one with backend.start_pose.")
        self._move(partial(self._move_to, lambda: self._home))

    def _jog(self, jog: commands.Jog) -> None:
        robot = self._station.rig.loop.backend.spec
        if robot.action_kind is not ActionKind.JOINT_POSITION:
            raise ConfigError(f"Jogging needs a backend that takes joint positions, not {robot.action_kind}.")
        if (joint := next((c for c in robot.action if c.name == jog.joint), None)) is None:
            raise unknown_name("joint", jog.joint, names(robot.action))
        low = -math.inf if joint.low is None else joint.low
        high = math.inf if joint.high is None else joint.high
        if not abs(jog.by) <= (most := min(1.0, high - low)):
            raise ConfigError(f"One jog moves '{joint.name}' by at most {most:.3g} {joint.unit}.")

        def pose() -> dict[str, float]:
            now = self._targets()[joint.name]
            return {joint.name: min(max(now + jog.by, low), high)}

        self._move(partial(self._move_to, pose))

    def _targets(self) -> dict[str, float]:
        action = self._station.rig.loop.backend.spec.action
        return dict(zip(names(action), self._robot.safety.held.tolist(), strict=True))

    def _preview(self, _: commands.Preview) -> None:
        self._require_held()
        if self._station.rig.loop.teleoperation_only:
            raise ConfigError("With policy=none there is no chunk to preview.")
        self._desk.start("debug", Phase.PLANNING, self._plan)

    def _plan(self) -> None:
        if not self._station.staged and self._station.rig.loop.backend.simulated:
            self.stage()
        self.stepper.preview(self._seed)

    def _commit(self, commit: commands.Commit) -> None:
        self._desk.require(Phase.IDLE)
        if (plan := self.stepper.plan) is None or plan.shown["number"] != commit.number:
            raise ConfigError(f"Preview {commit.number} is not the one on show.")
        self.stepper.require_fresh(plan)
        self.stepper.plan = None
        self._desk.start("debug", Phase.STEPPING, partial(self._step, plan))

    def _step(self, plan: Plan) -> None:
        self._station.staged = True
        result = self.stepper.commit(plan, self._seed)
        if result.alarm_causes:
            self._desk.notice = f"The monitor ended the step ({result.alarm_causes[0]})."
        self._conclude(result)

    def _drop(self, _: commands.Drop) -> None:
        self.stepper.plan = None

    def _configure(self, change: commands.Configure) -> None:
        self._require_held()
        self._station.rig.configure(change)
        self.stepper.forget()

    def _require_held(self) -> None:
        if self._station.blind:
            raise ConfigError("That could give the trial away, so it has to wait until the trial is over.")
        self._desk.require(Phase.IDLE, Phase.PAUSED, activity="debug")


def _redone(result: EpisodeResult) -> bool:
    return result.stop_reason is StopReason.REDO
