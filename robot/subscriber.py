"""The interface of whatever follows a rollout: a recorder, a console, a logger of your own."""

from collections.abc import Callable, Iterable

from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import RobotSpec
from policyloop.robot.step import Step


class Subscriber:
    """Override any of the three methods. An exception from one stops the arm and ends the run."""

    def on_episode_start(self, robot: RobotSpec, episode: EpisodeResult) -> None:
        """Called before the episode moves anything. `episode` has its seed and instruction, and fills up."""

    def on_step(self, step: Step) -> None:
        """Called once a tick on the loop's thread, so on the wall clock it must be quick.

        A step comes one tick late, because the next observation says whether it succeeded.
        """

    def on_episode_end(self, episode: EpisodeResult, error: BaseException | None) -> None:
        """Called with the arm at rest, however the episode ended. `error` is what cut it short, if anything.

        It may be slow. With a physical arm it runs on another thread, while the loop keeps the arm watched.
        """


Subscribers = Iterable[Subscriber | Callable[[Step], object]]
"""A plain function is called with each step."""


class _EachStep(Subscriber):
    def __init__(self, function: Callable[[Step], object]) -> None:
        self._function = function

    def on_step(self, step: Step) -> None:
        self._function(step)


def as_subscribers(given: Subscribers) -> list[Subscriber]:
    if not isinstance(given, Iterable) or isinstance(given, str):
        raise ConfigError(f"subscribers must be a list of Subscriber objects, not {given!r}.")
    subscribers = list(given)
    for each in subscribers:
        if isinstance(each, type) or not (isinstance(each, Subscriber) or callable(each)):
            raise ConfigError(
                f"A subscriber must be a Subscriber object or a function of a step, not {each!r}."
            )
    return [each if isinstance(each, Subscriber) else _EachStep(each) for each in subscribers]
