"""One leader for each arm of a combined backend."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import msgspec
import numpy as np

from policyloop.robot.backend import Observation
from policyloop.robot.control.teleoperator import Teleoperator
from policyloop.robot.errors import ConfigError, for_caller, setting
from policyloop.robot.spec import Array, Channel, RobotSpec, names


class Leaders(Teleoperator):
    """The leader named `left` drives the joints whose names start with `left_`, and so on.

    The keyboard may be one of them, and drives a base. Without it, a base that has no leader stands still.
    """

    def __init__(self, arms: Mapping[str, Teleoperator]) -> None:
        if not isinstance(arms, Mapping) or not all(isinstance(arm, Teleoperator) for arm in arms.values()):
            how = for_caller("", ", with its _target_ and keys")
            raise ConfigError(f"{setting('teleop.arms')} must give a leader for each arm{how}.")
        self._keyboards = [name for name, arm in arms.items() if arm.needs_keys]
        if len(self._keyboards) > 1:
            raise ConfigError(f"Only one of {setting('teleop.arms')} can be the keyboard.")
        self.needs_keys = bool(self._keyboards)
        self.help = " ".join(arms[name].help for name in self._keyboards)
        self._width = 0
        self._arms = dict(arms)
        self._actions: dict[str, list[int]] = {}
        self._states: dict[str, list[int]] = {}

    def attach(self, robot: RobotSpec) -> None:
        self._actions = {name: self._share(name, robot.action) for name in self._arms}
        self._states = {name: self._share(name, robot.state) for name in self._arms}
        self._width, is_increment = len(robot.action), robot.increment_mask
        for name in self._keyboards:
            if not is_increment.any() or not is_increment[self._actions[name]].all():
                raise ConfigError(
                    f"As one of {setting('teleop.arms')}, the keyboard drives only a base. "
                    "Alone, it jogs every arm."
                )
            self._actions = {
                arm: [i for i in own if not is_increment[i]] for arm, own in self._actions.items()
            }
            self._actions[name] = np.flatnonzero(is_increment).tolist()
        led = {index for own in self._actions.values() for index in own}
        if not all(self._actions.values()) or not led >= set(np.flatnonzero(~is_increment).tolist()):
            raise ConfigError(
                f"Name the leaders in {setting('teleop.arms')} as the backend's arms, one for each. They are "
                f"{', '.join(self._arms)}, and '{robot.name}' has {', '.join(names(robot.action))}."
            )
        for name, arm in self._arms.items():
            action = _unprefixed(name, [robot.action[index] for index in self._actions[name]])
            state = _unprefixed(name, [robot.state[index] for index in self._states[name]])
            arm.attach(msgspec.structs.replace(robot, name=name, state=state, action=action))

    def take(self, command: Array) -> None:
        for name, arm in self._arms.items():
            arm.take(command[self._actions[name]])

    def press(self, key: str) -> str | None:
        return self._arms[self._keyboards[0]].press(key) if self._keyboards else None

    def steer(self, observation: Observation) -> Array:
        command = np.zeros(self._width)
        for name, arm in self._arms.items():
            own, newest = self._states[name], observation.newest_state
            seen = replace(
                observation,
                state=observation.state[own],
                newest_state=None if newest is None else newest[own],
            )
            command[self._actions[name]] = arm.steer(seen)
        return command

    def close(self) -> None:
        with ExitStack() as pending:
            for arm in self._arms.values():
                pending.callback(arm.close)

    def _share(self, name: str, channels: Sequence[Channel]) -> list[int]:
        """Among the arms `left` and `left_rear`, a joint belongs to the longer name that fits."""
        owners = [
            max((arm for arm in self._arms if joint.startswith(f"{arm}_")), key=len, default=None)
            for joint in names(channels)
        ]
        return [index for index, owner in enumerate(owners) if owner == name]


def _unprefixed(arm: str, channels: Sequence[Channel]) -> tuple[Channel, ...]:
    return tuple(msgspec.structs.replace(c, name=c.name.removeprefix(f"{arm}_")) for c in channels)
