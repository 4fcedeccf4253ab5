"""What the console's views share: the control loops, their settings, and the run directories."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
from omegaconf import DictConfig

from policyloop.robot.config import userfile
from policyloop.robot.config.compose import amended, build, catalog_of, choices_of, is_given, settings
from policyloop.robot.config.overrides import escape
from policyloop.robot.config.wiring import Devices, make_loop, open_devices
from policyloop.robot.console.commands import Configure
from policyloop.robot.console.state_machine import StateMachine
from policyloop.robot.console.telemetry import Telemetry
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import (
    CONFIG,
    RESULTS,
    RunLog,
    StoredRun,
    claim,
    open_log,
    read_config,
)
from policyloop.robot.evaluation.runner import describe, preview
from policyloop.robot.evaluation.runs import RunKeys, stored_config
from policyloop.robot.evaluation.trial import (
    TRIAL,
    Candidates,
    Trial,
    TrialSettings,
    open_candidates,
    open_trial,
    wants_trial,
)
from policyloop.robot.kinematics import Arm

log = logging.getLogger(__name__)
_RESUMABLE = ("collect", "teleop", "evaluate", "trial")


class Session:
    """Outside a trial's turns, the console runs with candidate A's settings."""

    def __init__(
        self,
        config: DictConfig,
        out: Path,
        machine: StateMachine,
        devices: Devices,
        loop: ControlLoop,
        candidates: Candidates | None,
        resumed: dict[str, Path],
    ) -> None:
        """`resumed` has the folder that each view carries on in, if any."""
        self._keys, self.trial = settings(config, RunKeys), settings(config.trial, TrialSettings)
        self._trial_config, self._candidates = config, candidates
        self.out, self._resumed = out, resumed
        self._config = candidates.configs["A"] if candidates else config
        self.machine, self.robot = machine, loop.robot
        self.seed, self.episodes = self._keys.seed, self._keys.episodes
        self.candidates = [config.trial[key] or "as configured" for key in "ab"] if candidates else []
        """The keys that make A and B. Empty if there is no trial."""
        self.strategies = list(catalog_of(config).choices("strategy"))
        self.chosen = _chosen(self._config)
        """The settings as the user gave them. Each change makes a new object."""
        self.is_staged = False
        """Whether debugging can carry on in the scene as it stands."""
        self.is_blind = False
        """Whether a trial has begun and is not over."""
        # A trial's candidates must not change with the settings, nor show in the telemetry.
        self.loop = make_loop(self._config, devices, self.robot) if candidates else loop
        self.rolling_loop = self.loop
        """The one that has the present or the last episode of Debug or Collect."""
        self.teleop_loop: ControlLoop | None = None
        """A loop without a policy, in which the teleoperator drives throughout."""
        if devices.teleoperator is not None:
            self.teleop_loop = make_loop(self._config, replace(devices, link=None), self.robot)
        self.telemetry = Telemetry(self.loop, _arms(config.console.kinematics, loop))
        subscribers = [self.telemetry, *loop.subscribers]
        for each in filter(None, (self.loop, self.teleop_loop)):
            each.operator, each.subscribers = machine, subscribers
        if resumed:
            self._recall_settings(max(resumed.values(), key=lambda folder: folder.stat().st_mtime))

    def configure(self, change: Configure) -> None:
        """Use these settings from the next episode on. If they raise `ConfigError`, nothing changes."""
        given = msgspec.structs.asdict(change)
        if change.horizon == "auto":
            given["horizon"] = "null"
        config = amended(
            self._config, [f"{key}={value}" for key, value in given.items() if value is not None]
        )
        self.loop.controller.configure(build(config.strategy), config.horizon)
        self.loop.instruction = (
            self.loop.backend.instruction if config.instruction is None else config.instruction
        )
        self._config, self.chosen = config, _chosen(config)
        if self.teleop_loop is not None:
            self.teleop_loop.instruction = self.loop.instruction

    def resumes(self, name: str) -> bool:
        """Whether opening a run or trial of this name would carry an earlier one on."""
        return name in self._resumed

    def earlier_runs(self, *names: str) -> list[Path]:
        return [
            folder for name in names for folder in _numbered(self.out, name) if (folder / RESULTS).exists()
        ]

    @contextmanager
    def open_run(self, name: str, loop: ControlLoop) -> Iterator[tuple[Path, RunLog]]:
        config = amended(self._config, ["policy=none"]) if loop.teleoperation_only else self._config
        folder = self._folder(name)
        if name in ("collect", "teleop") and self.resumes(name):  # Each episode has its own instruction.
            config = _with_instruction(deepcopy(config), read_config(folder).get("instruction"))
        with (
            claim(folder, stored_config(config, folder), resume=True),
            open_log(folder, describe(loop), loop.spec, self._keys.record) as run_log,
        ):
            self._resumed.pop(name, None)
            yield folder, run_log

    @contextmanager
    def open_trial(self) -> Iterator[tuple[Path, Trial]]:
        assert self._candidates is not None
        folder = self._folder("trial")
        for config in (self._trial_config, *self._candidates.configs.values()):
            _with_instruction(config, self.chosen.instruction)
        for loop in self._candidates.loops.values():
            loop.instruction = self.loop.instruction
        with open_trial(self._trial_config, self._candidates, folder, lambda: False) as trial:
            yield folder, trial

    def _folder(self, name: str) -> Path:
        highest = max(map(_number, _numbered(self.out, name)), default=0)
        return self._resumed.get(name) or self.out / f"{name}-{highest + 1}"

    def _recall_settings(self, folder: Path) -> None:
        """Take up what was set on the page, unless this command's own keys say otherwise."""
        stored = read_config(folder) | {"strategy": userfile.load(folder / CONFIG).choices.get("strategy")}
        is_collection = folder in self.earlier_runs("collect", "teleop")
        for last in StoredRun(folder).results.episodes[-1:] if is_collection else ():
            stored["instruction"] = None if last.instruction == self.loop.instruction else last.instruction
        now = msgspec.structs.asdict(self.chosen) | {"strategy": choices_of(self._config).get("strategy")}
        keys = ["instruction"] if self._candidates else ["strategy", "horizon", "instruction"]
        changes: dict[str, Any] = {
            key: stored[key] for key in keys if stored.get(key) not in (None, now[key])
        }
        if changes := {key: value for key, value in changes.items() if not is_given(self._trial_config, key)}:
            self.configure(Configure(**changes))


class RunDirectory:
    """One view's run. Other settings get another folder, so that a run's `setup` holds for all of it."""

    def __init__(self, name: str, session: Session) -> None:
        self.name, self._session, self._stack = name, session, ExitStack()
        self.folder: Path | None = None
        self.log: RunLog | None = None
        self._settings: object = None

    def fits(self, loop: ControlLoop) -> bool:
        return self._settings == (loop.controller.strategy.name, loop.controller.horizon)

    def open(self, loop: ControlLoop) -> RunLog:
        """Starting a recorder takes seconds, so call this through `hold_during` once the arm is engaged."""
        if self.log is None or not self.fits(loop):
            self.close()
            self.folder, self.log = self._stack.enter_context(self._session.open_run(self.name, loop))
            self._settings = loop.controller.strategy.name, loop.controller.horizon
        return self.log

    def close(self) -> None:
        self.folder = self.log = self._settings = None
        self._stack.close()


@contextmanager
def open_session(config: DictConfig, out: Path, machine: StateMachine) -> Iterator[Session]:
    keys = settings(config, RunKeys)
    out, resumed = _find_runs(out, keys.resume)
    with ExitStack() as stack:
        candidates = None
        if (config.trial.a or config.trial.b) and wants_trial(config):
            candidates = stack.enter_context(open_candidates(config, resumed.get("trial")))
            devices, loops = candidates.devices, list(candidates.loops.values())
        else:
            devices = stack.enter_context(open_devices(config, policy_optional=config.teleop is not None))
            loops = [stack.enter_context(make_loop(config, devices))]
        for loop in loops:
            preview(loop, keys.record)
            loop.operator = machine
        yield Session(config, out, machine, devices, loops[0], candidates, resumed)


def _find_runs(out: Path, resume: bool) -> tuple[Path, dict[str, Path]]:
    """The console's folder, and the run that each view carries on.

    `out` may be one of those runs, as in that run's own config.yaml. Otherwise each view takes its last.
    """
    if out.exists() and not (out.is_dir() and (resume or not any(out.iterdir()))):
        raise ConfigError(
            f"{out} is not an empty folder. Add resume=true to carry on, or choose another out=."
        )
    if (out / CONFIG).is_file():
        name, _, number = out.name.rpartition("-")
        if name not in (*_RESUMABLE, "debug") or not number.isdecimal():
            trial = (
                f"--config {out.parent / CONFIG}"
                if (out.parent / TRIAL).is_file()
                else "the command that began it"
            )
            raise ConfigError(f"{out} holds no run of a console's view. Carry it on with {trial}.")
        return out.parent, {} if name == "debug" else {name: out}
    begun = {name: [f for f in _numbered(out, name) if (f / CONFIG).is_file()] for name in _RESUMABLE}
    return out, {name: folders[-1] for name, folders in begun.items() if folders}


def _numbered(out: Path, name: str) -> list[Path]:
    found = [path for path in out.glob(f"{name}-*") if path.name.removeprefix(f"{name}-").isdecimal()]
    return sorted(found, key=_number)


def _number(folder: Path) -> int:
    return int(folder.name.rpartition("-")[2])


def _with_instruction(config: DictConfig, instruction: str | None) -> DictConfig:
    config.instruction = instruction and escape(instruction)
    return config


def _chosen(config: DictConfig) -> Configure:
    strategy = getattr(build(config.strategy), "name", None)
    return Configure(strategy, config.horizon or "auto", config.instruction)


def _arms(node: DictConfig | None, loop: ControlLoop) -> list[Arm]:
    """A model that the user named must fit. Otherwise the console does without one, and says so."""
    if not node:
        return []
    automatic = node.get("model", "") is None
    try:
        if automatic and find_spec("mujoco") is None:
            raise ConfigError("A model of the arm needs the 'kinematics' extra.")
        return list(build(node).arms(loop.backend.spec, "console.kinematics"))
    except ConfigError as error:
        if not automatic:
            raise
        log.info(f"Previews will show joint curves alone. {error}")
        return []
