"""What the console's views share, and what they need from the command that wires things together."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from policyloop.robot.console.commands import Configure
from policyloop.robot.console.desk import Desk
from policyloop.robot.console.telemetry import Telemetry
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.evaluation.folder import RunLog
from policyloop.robot.evaluation.trial import Trial, TrialSettings
from policyloop.robot.kinematics import Arm
from policyloop.robot.step import Step


class Rig(Protocol):
    loop: ControlLoop
    """With the settings as they now are."""
    teleop: ControlLoop | None
    """One beside it, in which the teleoperator drives throughout."""
    arms: Sequence[Arm]
    """Empty without a model."""
    seed: int
    episodes: int | None
    trial: TrialSettings
    candidates: list[str]
    """The keys that make A and B. Empty if there is no trial."""
    strategies: list[str]
    chosen: Configure
    """As the user gave them, before anything was chosen automatically."""

    def configure(self, change: Configure) -> None:
        """Raises `ConfigError`, and then changes nothing."""

    def resumes(self, name: str) -> bool:
        """Whether opening a run or trial of this name would carry an earlier one on."""

    def open_run(self, name: str, loop: ControlLoop) -> AbstractContextManager[tuple[Path, RunLog]]: ...

    def open_trial(self, on_step: Callable[[Step], None]) -> AbstractContextManager[tuple[Path, Trial]]: ...


@dataclass
class Station:
    rig: Rig
    desk: Desk
    telemetry: Telemetry
    staged: bool = False
    """Whether debugging can carry on in the scene as it stands."""
    blind: bool = False
    """Whether a trial has begun and is not over."""


@dataclass
class Shelf:
    """One view's run. Other settings get another folder, so that a run's `setup` holds for all of it."""

    name: str
    rig: Rig
    folder: Path | None = None
    log: RunLog | None = None
    _settings: object = None
    _stack: ExitStack = field(default_factory=ExitStack)

    def fits(self, loop: ControlLoop) -> bool:
        return self._settings == (loop.controller.strategy.name, loop.controller.horizon)

    def open(self, loop: ControlLoop) -> RunLog:
        if self.log is None or not self.fits(loop):
            self.close()
            self.folder, self.log = self._stack.enter_context(self.rig.open_run(self.name, loop))
            self._settings = loop.controller.strategy.name, loop.controller.horizon
        return self.log

    def close(self) -> None:
        self.folder = self.log = self._settings = None
        self._stack.close()
