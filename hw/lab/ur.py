"""A Universal Robots arm through ur_rtde, with a Robotiq gripper on its controller."""

import math
import socket
import time
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from rtde_control import RTDEControlInterface
from rtde_receive import RTDEReceiveInterface

from policyloop.hw.lab.arm import GRIPPER, LabArm, Options, wrench_readings, wrench_sensors
from policyloop.hw.lab.driver import Driver, Feedback, Repeating
from policyloop.robot.errors import BackendFault, ConfigError, setting, unknown_name
from policyloop.robot.spec import Array

_JOINTS = ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3")
_SMALL, _MEDIUM, _LARGE = (180,) * 3 + (360,) * 3, (180,) * 6, (120,) * 2 + (180,) * 4
_DEGREES_A_SECOND = {
    **dict.fromkeys(("ur3", "ur3e"), _SMALL),
    **dict.fromkeys(("ur5", "ur5e"), _MEDIUM),
    **dict.fromkeys(("ur10", "ur10e", "ur16e"), _LARGE),
}
_STOPS = {
    7: "an emergency stop",
    6: "an emergency stop",
    5: "an emergency stop",
    2: "a protective stop",
    4: "a safeguard stop",
    8: "a violation of its safety limits",
    9: "a fault of its safety system",
    3: "recovery mode",
}
"""By their bits in `safety_status_bits`."""
_VARIABLES = [
    "timestamp",
    "actual_q",
    "actual_TCP_force",
    "robot_mode",
    "runtime_state",
    "safety_status_bits",
]
_POWERED, _PLAYING = 7, 2
_LOOKAHEAD_S, _GAIN, _STOP_RAD_S2 = 0.05, 500, 10.0
_ROBOTIQ_PORT, _ROBOTIQ_READY, _ACTIVATION_S = 63352, 3, 15.0


class UniversalRobot(LabArm):
    """`options` and the rest are the keys of `configs/backend/ur.yaml`."""

    def __init__(
        self,
        address: str,
        model: str,
        gripper: Literal["2f85", "robotiq"] | None = None,
        gripper_force: float = 0.3,
        **options: Any,
    ) -> None:
        if (model := model.lower()) not in _DEGREES_A_SECOND:
            raise unknown_name("model of Universal Robots", model, _DEGREES_A_SECOND)
        if not 0 <= gripper_force <= 1:
            raise ConfigError(
                f"{setting('backend.gripper_force')} is a share from 0 to 1, not {gripper_force}."
            )
        settings, controller_hz = Options.of(options, servo_rate_hz=125), 500 if model.endswith("e") else 125
        if settings.servo_rate_hz > controller_hz:
            raise ConfigError(
                f"{setting('backend.servo_rate_hz')} can be {controller_hz} at most on a {model}."
            )
        ends = [math.pi if name == "elbow" else math.tau for name in _JOINTS]
        joints = (
            settings.joint(f"{name}_joint", -end, end, math.radians(speed))
            for name, end, speed in zip(_JOINTS, ends, _DEGREES_A_SECOND[model], strict=True)
        )
        driver = _Rtde(address, settings, gripper_force if gripper else None)
        channels = (*joints, GRIPPER) if gripper else tuple(joints)
        super().__init__(
            f"{model}_{gripper}" if gripper else model, driver, channels, settings, wrench_sensors("tcp")
        )


class _Rtde(Driver):
    causes = "Check the network cable, the address, and that no fieldbus adapter holds its RTDE registers."

    def __init__(self, address: str, options: Options, gripper_force: float | None) -> None:
        self.title, self._address, self._options = f"The UR at {address}", address, options
        self.identity, self._gripper_force = f"ur {address}", gripper_force
        self._receiver: Any = None
        self._control: Any = None
        self._gripper: _Robotiq | None = None

    def connect(self) -> Mapping[str, str]:
        """Only the receive interface, since making a control interface stops the program that is running."""
        try:
            self._receiver = RTDEReceiveInterface(self._address, self._options.servo_rate_hz, _VARIABLES)
        except RuntimeError as error:
            raise BackendFault(f"{self.title} cannot be reached: {error}. {self.causes}") from error
        if self._gripper_force is not None:
            self._gripper = _Robotiq(self._address, self._gripper_force, self._options.timeout_s)
        return {"address": self._address}

    def read(self) -> Feedback:
        """Its health is judged from its state, since `servoJ` returns True on a dead controller."""
        receiver = self._receiver
        stamp, fault = receiver.getTimestamp(), self._fault()
        if self._gripper is not None and fault is None:
            self._gripper.check()
        opening = [] if self._gripper is None else [self._gripper.opening]
        wrench = wrench_readings("tcp", receiver.getActualTCPForce())
        return Feedback(np.array([*receiver.getActualQ(), *opening]), stamp, fault, wrench)

    def engage(self, pose: Array) -> None:
        if self._receiver.getRobotMode() != _POWERED:
            raise BackendFault(f"{self.title} is off or braked. Power it on, and start it, on its pendant.")
        try:
            control = RTDEControlInterface(self._address, self._options.servo_rate_hz)
        except RuntimeError as error:
            raise BackendFault(f"{self.title} refuses control: {error} Is it in remote control?") from error
        self._control = control
        if self._gripper is not None:
            self._gripper.activate()
        # The controller then stops by itself if this process freezes or dies.
        if not control.setWatchdog(1 / self._options.timeout_s):
            raise BackendFault(f"{self.title} did not start its watchdog.")

    def send(self, setpoint: Array, moves_gripper: bool) -> None:
        period_s = 1 / self._options.servo_rate_hz
        # The next `read` names the cause of a refusal.
        self._control.servoJ(setpoint[:6].tolist(), 0, 0, period_s, _LOOKAHEAD_S, _GAIN)
        if self._gripper is not None and moves_gripper:
            self._gripper.target = float(setpoint[6])

    def give_up(self) -> None:
        """Or ur_rtde would reconnect and upload its script again. The watchdog ends what a stop cannot."""
        control, self._control = self._control, None
        before_s, deadline_s = self._receiver.getTimestamp(), time.monotonic() + self._options.timeout_s
        while (is_dead := self._receiver.getTimestamp() == before_s) and time.monotonic() < deadline_s:
            time.sleep(0.001)
        if not is_dead:  # On a dead link, these would wait, and then reconnect.
            control.servoStop(_STOP_RAD_S2)
            control.stopScript()
        control.disconnect()

    def close(self) -> None:
        if self._control is not None:
            self.give_up()

    def _fault(self) -> str | None:
        bits = self._receiver.getSafetyStatusBits()
        if stop := next((stop for bit, stop in _STOPS.items() if bits >> bit & 1), None):
            return f"{self.title} is in {stop}. Find the cause, and clear it on the pendant."
        if self._control is not None and self._receiver.getRuntimeState() != _PLAYING:
            return f"{self.title} has stopped its program: from the pendant, or by its watchdog."
        return None


class _Robotiq:
    """The Robotiq URCap's text protocol, in which a position of 0 is open and 255 is closed."""

    def __init__(self, address: str, force: float, timeout_s: float) -> None:
        self._title, self._force = f"The Robotiq gripper at {address}", round(255 * force)
        self.target: float | None = None
        self._sent: int | None = None
        self._wants_activation = False
        try:
            self._socket = socket.create_connection((address, _ROBOTIQ_PORT), timeout_s)
            self._poll()
        except OSError as error:
            raise BackendFault(f"{self._title} does not answer: {error}. Is its URCap installed?") from error
        self._thread = Repeating(self._poll, 0.01)

    def check(self) -> None:
        self._thread.check(self._title)

    def activate(self) -> None:
        """That moves the fingers, so a gripper that is active already is left alone, with its load."""
        self._wants_activation, deadline_s = not self._is_ready, time.monotonic() + _ACTIVATION_S
        while not self._is_ready:
            self.check()
            if time.monotonic() > deadline_s:
                raise BackendFault(f"{self._title} did not activate in {_ACTIVATION_S:g} s.")
            time.sleep(0.02)

    def _poll(self) -> None:
        if self._wants_activation:
            self._wants_activation = False
            self._ask("SET ACT 0")
            self._ask("SET ACT 1")
        is_ready = self._get("STA") == _ROBOTIQ_READY
        self.opening, self._is_ready = 1 - self._get("POS") / 255, is_ready
        if self.target is None:
            return
        if (code := self._get("FLT")) or not is_ready:
            raise BackendFault(f"It is no longer active, and has the fault code {code}")
        position = min(255, max(0, round(255 * (1 - self.target))))
        if position != self._sent:
            self._ask(f"SET POS {position} SPE 255 FOR {self._force} GTO 1")
        self._sent = position

    def _get(self, name: str) -> int:
        if not (value := self._ask(f"GET {name}").removeprefix(name).strip()).isdecimal():
            raise BackendFault(f"It answered '{value}' for {name}, as it does without power")
        return int(value)

    def _ask(self, line: str) -> str:
        self._socket.sendall(f"{line}\n".encode())
        return self._socket.recv(1024).decode().strip()
