"""Jogging joints from the terminal. A terminal reports no key releases, so each press is one small step."""

import numpy as np

from policyloop.robot.backend import Observation
from policyloop.robot.control.teleoperator import Teleoperator
from policyloop.robot.errors import ConfigError, setting
from policyloop.robot.spec import ActionKind, Array, RobotSpec, require_positive

_LEAD_STEPS = 3
"""How far a target may run ahead, so that the arm stops soon after a held key is let go."""
_PRESS_S = 0.2
"""How long one press drives a base. A held key repeats sooner than this."""


class Keyboard(Teleoperator):
    """`step` is one press, and `speed` a second, both as shares of a joint's range.

    A channel that takes velocities or deltas moves at the share `speed` of its limit while its key is held.
    """

    needs_keys = True
    help = "Jog: left and right choose a joint, as do the digits; up and down move it; [ and ] the grippers."

    def __init__(self, step: float = 0.01, speed: float = 0.3) -> None:
        require_positive(setting("teleop.step"), step)
        require_positive(setting("teleop.speed"), speed)
        self._step, self._speed, self._chosen = step, speed, 0

    def attach(self, robot: RobotSpec) -> None:
        bounds = np.array([(channel.low, channel.high) for channel in robot.action], float)
        if {ActionKind.EE_POSE, ActionKind.EE_DELTA} & set(robot.action_kinds) or np.isnan(bounds).any():
            raise ConfigError(
                "The keyboard needs a backend that takes joint positions or velocities with known ranges."
            )
        self._is_increment = robot.increment_mask
        self._robot, (self._low, self._high) = robot, bounds.T
        self._span = self._high - self._low
        self.take(self._low)

    def take(self, command: Array) -> None:
        self._command = self._target = command
        self._drive, self._ticks_left = np.zeros(len(command)), np.zeros(len(command))

    def press(self, key: str) -> str | None:
        count = len(self._span)
        if key in ("up", "down"):
            self._nudge(np.arange(count) == self._chosen, 1 if key == "up" else -1)
        elif key in ("[", "]"):
            self._nudge(~self._robot.arm_mask, 3 if key == "]" else -3)
        elif key in ("left", "right"):
            return self._choose((self._chosen + (1 if key == "right" else -1)) % count)
        elif key.isascii() and key.isdigit() and 1 <= int(key) <= count:
            return self._choose(int(key) - 1)
        return None

    def steer(self, observation: Observation) -> Array:
        most = self._speed * self._robot.period_s * self._span
        command: Array = self._command + np.clip(self._target - self._command, -most, most)
        self._command, self._ticks_left = command, self._ticks_left - 1
        return np.where(self._is_increment, np.where(self._ticks_left >= 0, self._drive, 0.0), command)

    def _choose(self, index: int) -> str:
        self._chosen = index
        return f"Jogging {self._robot.action[index].name}."

    def _nudge(self, joints: Array, steps: int) -> None:
        limit = np.maximum(self._high, 0) if steps > 0 else np.minimum(self._low, 0)
        self._drive[joints] = min(self._speed, 1.0) * limit[joints]
        self._ticks_left[joints] = max(1, round(_PRESS_S * self._robot.rate_hz))
        step = self._step * self._span
        ahead = np.clip(self._target + steps * step - self._command, -_LEAD_STEPS * step, _LEAD_STEPS * step)
        self._target = np.where(joints, np.clip(self._command + ahead, self._low, self._high), self._target)
