"""A Franka FR3 and its hand, through franky, whose own 1 kHz loop runs a joint impedance controller.

That sends torques. With positions, each lost packet is a jump to the robot, and a busy computer soon
causes a reflex.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import franky
import numpy as np

from policyloop.hw.lab.arm import GRIPPER, LabArm, Options, wrench_readings, wrench_sensors
from policyloop.hw.lab.driver import Driver, Feedback, Repeating
from policyloop.robot.errors import BackendFault, ConfigError, setting
from policyloop.robot.spec import Array, Channel

_JOINTS = (
    (-2.7501, 2.7501, 2.62, 0.30, 12.0),
    (-1.7918, 1.7918, 2.62, 0.20, 5.17),
    (-2.9065, 2.9065, 2.62, 0.20, 7.00),
    (-3.0481, -0.1458, 2.62, 0.30, 8.00),
    (-2.8101, 2.8101, 5.26, 0.35, 34.0),
    (0.54092, 4.5205, 4.18, 0.35, 11.0),
    (-3.0196, 3.0196, 5.26, 0.35, 34.0),
)
"""Each joint's ends and top speed, and c and k of its speed limit at a distance d from an end: √(k d) - c."""
_MOST_ACCELERATION, _MOST_JERK, _SHARE = 10.0, 5000.0, 0.9
"""The maker's limits, and the share of them that is used, since the controller filters what it is sent."""
_MOST_STIFFNESS = 1000
_USED_NM = 0.4 * np.array([87, 87, 87, 87, 12, 12, 12])
"""Of the joints' greatest torques. The rest is for what changes between two targets."""
_HAND_M_S, _GRIP_N = 0.1, (20, 70)
_GRASP_BELOW, _DEAD_BAND = 0.1, 0.01
_UNFIT = {
    "UserStopped": "is stopped by its user stop or its enabling device",
    "Guiding": "is being guided by hand",
    "AutomaticErrorRecovery": "is recovering from an error",
    "Other": "is not ready: unlock its joints and activate FCI in Desk",
}


class Franka(LabArm):
    """`options` and the rest are the keys of `configs/backend/franka.yaml`."""

    def __init__(
        self,
        address: str,
        hand: bool = True,
        grip_n: float = 40.0,
        stiffness: Sequence[float] = (600, 600, 600, 600, 250, 150, 50),
        require_realtime: bool = True,
        collision_torque_nm: float = 20.0,
        collision_force_n: float = 30.0,
        **options: Any,
    ) -> None:
        settings = Options.of(options, max_lag_s=0.5)
        bounds = {
            "max_acceleration": (settings.max_acceleration, 0, _SHARE * _MOST_ACCELERATION),
            "max_jerk": (settings.max_jerk, 0, _SHARE * _MOST_JERK),
            "grip_n": (grip_n, *_GRIP_N),
            "collision_torque_nm": (collision_torque_nm, 1, 100),
            "collision_force_n": (collision_force_n, 1, 100),
        }
        for key, (value, least, most) in bounds.items():
            if not least <= value <= most:
                raise ConfigError(
                    f"{setting(f'backend.{key}')} must be from {least} to {most:g}, not {value}."
                )
        if len(stiffness) != len(_JOINTS) or not all(0 < each <= _MOST_STIFFNESS for each in stiffness):
            raise ConfigError(f"{setting('backend.stiffness')} must be 7 numbers up to {_MOST_STIFFNESS}.")
        joints = tuple(_joint(number, settings) for number in range(1, 8))
        thresholds = collision_torque_nm, collision_force_n
        driver = _Fci(address, np.array(stiffness, float), require_realtime, thresholds, grip_n * hand)
        channels = (*joints, GRIPPER) if hand else joints
        super().__init__("fr3" if hand else "fr3_flange", driver, channels, settings, wrench_sensors("tcp"))


def _joint(number: int, options: Options) -> Channel:
    """Its range ends so early that an arm which brakes for that end is never too fast for the real one."""
    low, high, top, c, k = _JOINTS[number - 1]
    speeds = np.linspace(0, min(options.max_speed, _SHARE * top), 100)
    margin = float(np.max((speeds / _SHARE + c) ** 2 / k - speeds**2 / (2 * options.max_acceleration)))
    return options.joint(f"fr3_joint{number}", low + margin, high - margin, _SHARE * top)


class _Fci(Driver):
    causes = "Check the cable to the control box, and that FCI is active in Desk."

    def __init__(
        self, address: str, stiffness: Array, realtime: bool, thresholds: tuple[float, float], grip_n: float
    ) -> None:
        self.title, self._address, self._stiffness = f"The Franka at {address}", address, stiffness
        self._realtime, self._thresholds, self._grip_n = realtime, thresholds, grip_n
        self.identity = f"franka {address}"
        self._robot: Any = None
        self._hand: _Hand | None = None
        self._tracker: Any = None

    def connect(self) -> Mapping[str, str]:
        kernel = franky.RealtimeConfig.Enforce if self._realtime else franky.RealtimeConfig.Ignore
        try:
            self._robot = franky.Robot(self._address, 1.0, *self._thresholds, realtime_config=kernel)
            self._hand = _Hand(self._address, self._grip_n) if self._grip_n else None
        except franky.RealtimeException as error:
            raise BackendFault(
                f"{self.title} needs a real-time kernel ({error}). With "
                f"{setting('backend.require_realtime', False)} it runs without, and may stop with a reflex."
            ) from error
        except franky.IncompatibleVersionException as error:
            raise BackendFault(f"{self.title} needs another build of franky: {error}") from error
        except franky.NetworkException as error:
            raise BackendFault(
                f"{self.title} or its hand cannot be reached: {error}. {self.causes}"
            ) from error
        return {"address": self._address}

    def read(self) -> Feedback:
        try:
            if self._tracker is not None:
                self._robot.poll_motion()
            self._state = state = self._robot.state
        except franky.ControlException as error:
            raise BackendFault(self._stopped(" ".join(str(error).split()))) from error
        except franky.NetworkException as error:
            raise BackendFault(f"{self.title} has fallen silent: {error}. {self.causes}") from error
        if self._hand is not None:
            self._hand.check()
        positions = np.array([*state.q, *([self._hand.opening] if self._hand else [])])
        wrench = wrench_readings("tcp", state.O_F_ext_hat_K)
        return Feedback(positions, state.time.to_msec(), self._fault(state), wrench)

    def engage(self, pose: Array) -> None:
        self._tracker = franky.JointImpedanceTracker(self._robot, stiffness=self._stiffness)

    def send(self, setpoint: Array, moves_gripper: bool) -> None:
        # The target leads by no more than keeps the torque in range, however far the arm has fallen behind.
        state, stiffness = self._state, self._stiffness
        damping_nm = 2 * np.sqrt(stiffness) * state.dq
        torque_nm = np.clip(stiffness * (setpoint[:7] - state.q) - damping_nm, -_USED_NM, _USED_NM)
        self._tracker.set_target(state.q + (torque_nm + damping_nm) / stiffness)
        if self._hand is not None and moves_gripper:
            self._hand.target = float(setpoint[7])

    def give_up(self) -> None:
        if self._hand is not None:
            self._hand.target = None

    def close(self) -> None:
        self.give_up()
        if self._tracker is not None and self._tracker.is_running:
            self._tracker.stop()

    def _fault(self, state: Any) -> str | None:
        if (mode := state.robot_mode.name) != "Reflex":
            return f"{self.title} {_UNFIT[mode]}." if mode in _UNFIT else None
        both = state.current_errors, state.last_motion_errors
        named = [name for name in dir(both[0]) if any(getattr(errors, name) is True for errors in both)]
        return self._stopped(f"a reflex, {', '.join(named)}")

    def _stopped(self, cause: str) -> str:
        return f"{self.title} has stopped: {cause}. Find the cause, and clear it in Desk."


class _Hand:
    """Its commands block until they are done, so it goes to the newest target after each."""

    def __init__(self, address: str, grip_n: float) -> None:
        self._title, self._grip_n = f"The Franka hand at {address}", grip_n
        self._gripper = franky.Gripper(address)
        self._stroke_m = self._gripper.max_width
        if not self._stroke_m > 0:
            raise BackendFault(f"{self._title} is not homed. Home it in Desk.")
        self.target: float | None = None
        """With None it starts nothing more, and keeps what it holds."""
        self._sent, self._is_grasping = math.inf, False
        self._measure()
        self._threads = Repeating(self._measure, 0.005), Repeating(self._follow, 0.005)

    def check(self) -> None:
        for thread in self._threads:
            thread.check(f"{self._title} has failed or fallen silent")

    def _measure(self) -> None:
        self.opening = self._gripper.width / self._stroke_m

    def _follow(self) -> None:
        if (target := self.target) is None:
            return
        target = float(np.clip(target, 0, 1))
        if abs(target - self._sent) < _DEAD_BAND or (
            self._is_grasping and target < self.opening + _DEAD_BAND
        ):
            return
        is_closing, self._sent, width_m = target < self.opening, target, target * self._stroke_m
        if not is_closing:
            self._is_grasping = False
            self._gripper.move(width_m, _HAND_M_S)
        elif (target < _GRASP_BELOW or not self._closes_freely(width_m)) and self.target is not None:
            # Only a grasp keeps pressing. It accepts an object of any width.
            self._gripper.grasp(width_m, _HAND_M_S, self._grip_n, self._stroke_m, self._stroke_m)
            self._is_grasping = True

    def _closes_freely(self, width_m: float) -> bool:
        try:
            return bool(self._gripper.move(width_m, _HAND_M_S))
        except franky.CommandException:  # An object is in the way. Any other cause fails the grasp too.
            return False
