"""Calm and disturbed episodes in one run, so that replanning all the time has a price."""

from collections.abc import Callable, Sequence

from numpy.random import Generator

from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.sim.disturbances.base import Disturbance, Script
from policyloop.sim.disturbances.bump import Bump
from policyloop.sim.disturbances.cover import Cover
from policyloop.sim.disturbances.moves import Drill, Shove, Slip
from policyloop.sim.tasks import Task
from policyloop.sim.world import World

_NAMED: dict[str, Callable[[], Disturbance]] = {
    "shove": Shove,
    "slip": Slip,
    "bump": Bump,
    "cover": Cover,
    "drill": Drill,
}


class Mixed(Disturbance):
    """An episode is calm on the toss of a coin. Otherwise it gets one of `kinds`, names or instances,
    exactly as that disturbance alone would play for the seed."""

    def __init__(self, kinds: Sequence[str | Disturbance] = ("shove",)) -> None:
        if isinstance(kinds, str) or not kinds:
            raise ConfigError(f"kinds must be a list of one or more of {', '.join(_NAMED)}, such as [shove].")
        self._kinds = [_resolve(kind) for kind in kinds]

    def check(self, world: World, task: Task, cameras: Sequence[str]) -> None:
        for kind in self._kinds:
            kind.check(world, task, cameras)

    def script(self, world: World, task: Task, rng: Generator) -> Script:
        (chooser,) = rng.spawn(1)  # Spawning draws nothing from `rng`.
        if chooser.random() < 0.5:
            return iter(())
        return self._kinds[chooser.integers(len(self._kinds))].script(world, task, rng)


def _resolve(kind: str | Disturbance) -> Disturbance:
    if isinstance(kind, Disturbance):
        return kind
    if str(kind) not in _NAMED:
        raise unknown_name("disturbance", str(kind), list(_NAMED))
    return _NAMED[kind]()
