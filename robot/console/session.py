"""The loops that the console plays with, and the folders that it stores their runs in."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import msgspec
from omegaconf import DictConfig

from policyloop.robot.config.compose import amended, build, catalog_of, settings
from policyloop.robot.config.wiring import Devices, make_loop, open_devices
from policyloop.robot.console.commands import Configure
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.control.operator import Operator
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import RunLog, claim, open_log
from policyloop.robot.evaluation.runner import describe, preview
from policyloop.robot.evaluation.runs import RunKeys, stored_config
from policyloop.robot.evaluation.trial import (
    Candidates,
    Trial,
    TrialSettings,
    open_candidates,
    open_trial,
    wants_trial,
)
from policyloop.robot.kinematics import Arm
from policyloop.robot.step import Step

log = logging.getLogger(__name__)


class ConfiguredRig:
    """A `policyloop.robot.console.station.Rig`. Outside a trial, it plays with candidate A's settings."""

    def __init__(
        self, config: DictConfig, out: Path, ends: Devices, loop: ControlLoop, candidates: Candidates | None
    ) -> None:
        self._keys, self.trial = settings(config, RunKeys), settings(config.trial, TrialSettings)
        self._whole, self._out, self._candidates = config, out, candidates
        self._config = candidates.configs["A"] if candidates else config
        self._opened: set[str] = set()
        self.seed, self.episodes = self._keys.seed, self._keys.episodes
        self.candidates = [config.trial[key] or "as configured" for key in "ab"] if candidates else []
        self.strategies = list(catalog_of(config).choices("strategy"))
        # A trial's candidates must not change with the settings of the other views.
        self.loop = make_loop(self._config, ends, loop.robot) if candidates else loop
        self.loop.operator = loop.operator
        self.chosen = _chosen(self._config)
        self.arms: Sequence[Arm] = _arms(config.console.kinematics, loop)
        self.teleop: ControlLoop | None = None
        if ends.teleoperator is not None:
            self.teleop = make_loop(self._config, replace(ends, link=None), loop.robot)
            self.teleop.operator = loop.operator

    def configure(self, change: Configure) -> None:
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
        if self.teleop is not None:
            self.teleop.instruction = self.loop.instruction

    def resumes(self, name: str) -> bool:
        return self._folder(name).exists()

    @contextmanager
    def open_run(self, name: str, loop: ControlLoop) -> Iterator[tuple[Path, RunLog]]:
        config = amended(self._config, ["policy=none"]) if loop.teleoperation_only else self._config
        folder = self._folder(name)
        with (
            claim(folder, stored_config(config, folder), resume=True),
            open_log(folder, describe(loop), loop.spec, self._keys.record) as run_log,
        ):
            self._opened.add(name)
            yield folder, run_log

    @contextmanager
    def open_trial(self, on_step: Callable[[Step], None]) -> Iterator[tuple[Path, Trial]]:
        assert self._candidates is not None
        folder = self._folder("trial")
        with open_trial(self._whole, self._candidates, folder, lambda: False, on_step) as trial:
            yield folder, trial

    def _folder(self, name: str) -> Path:
        """The next free one. With `resume`, the first that is opened is the last of its name instead."""
        free = next(number for number in count(1) if not (self._out / f"{name}-{number}").exists())
        resumed = self._keys.resume and name != "debug" and name not in self._opened and free > 1
        return self._out / f"{name}-{free - resumed}"


@contextmanager
def open_rig(config: DictConfig, out: Path, operator: Operator) -> Iterator[ConfiguredRig]:
    keys = settings(config, RunKeys)
    if out.exists() and not (out.is_dir() and (keys.resume or not any(out.iterdir()))):
        raise ConfigError(
            f"{out} is not an empty folder. Add resume=true to carry on, or choose another out=."
        )
    with ExitStack() as stack:
        candidates = None
        if (config.trial.a or config.trial.b) and wants_trial(config):
            candidates = stack.enter_context(open_candidates(config))
            ends, loops = candidates.ends, list(candidates.loops.values())
        else:
            ends = stack.enter_context(open_devices(config, policy_optional=config.teleop is not None))
            loops = [stack.enter_context(make_loop(config, ends))]
        for loop in loops:
            preview(loop, keys.record)
            loop.operator = operator
        yield ConfiguredRig(config, out, ends, loops[0], candidates)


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
