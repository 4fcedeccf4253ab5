"""The interface of whatever drives the arm in a policy's place."""

from abc import ABC, abstractmethod

from policyloop.robot.backend import Observation
from policyloop.robot.spec import Array, RobotSpec
from policyloop.robot.step import Step


class Teleoperator(ABC):
    """A leader arm, a keyboard or a scripted expert. Its commands pass the safety stage like any others."""

    needs_keys: bool = False
    """Whether it is steered through `press`, and so needs a terminal."""
    help: str = ""

    def attach(self, robot: RobotSpec) -> None:  # noqa: B027 - optional hook
        """Called once, before any motion. Raise `ConfigError` if the robot does not fit."""

    def wants_arm(self, step: Step, has_arm: bool) -> bool:
        """After each tick it may take the arm or hand it back. By default the operator decides."""
        return has_arm

    def take(self, command: Array) -> None:  # noqa: B027 - optional hook
        """Take control of an arm that `command` holds still. The first `steer` must not jump from it."""

    def press(self, key: str) -> str | None:
        """Take a character or the name of an arrow key. Returns any news for the operator."""
        return None

    @abstractmethod
    def steer(self, observation: Observation) -> Array:
        """This tick's command, in the order and units of the backend's action. It must not wait."""

    def close(self) -> None:  # noqa: B027 - optional hook
        """Let go of its devices."""


Pilot = Teleoperator
"""Its name in earlier releases."""
