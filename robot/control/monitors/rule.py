"""What the rule monitors share: a condition in plain words, and a verdict that the user chooses."""

from abc import abstractmethod
from typing import Literal, get_args

from policyloop.robot.control.monitors.base import Finding, Monitor, Scene, Verdict
from policyloop.robot.errors import unknown_name
from policyloop.robot.spec import RobotSpec

Response = Literal["replan", "recover", "stop"]


class Rule(Monitor):
    """A rule forgets what it saw when it fires. "recover" takes its motion from a `Supervisor`."""

    def __init__(self, verdict: Response) -> None:
        if verdict not in get_args(Response):
            raise unknown_name("verdict", verdict, get_args(Response))
        self._verdict = Verdict[verdict.upper()]

    def check(self, scene: Scene) -> Finding:
        if (cause := self.violation(scene)) is None:
            return Finding()
        self.reset()
        return Finding(self._verdict, cause=cause)

    @abstractmethod
    def violation(self, scene: Scene) -> str | None:
        """What is wrong, as a sentence for the user."""


def ticks(seconds: float, robot: RobotSpec) -> int:
    return max(1, round(seconds * robot.rate_hz))
