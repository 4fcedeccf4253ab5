"""An AgileX Piper, through its maker's SDK.

Its emergency stop lets it sink, and a reset or disabling drops it. So none of those is ever sent. It
holds by being sent its pose, and keeps its last goal when nothing more comes.
"""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import can
import numpy as np
from piper_sdk import C_PiperInterface_V2

from policyloop.hw.lab.arm import GRIPPER, LabArm, Options
from policyloop.hw.lab.driver import Driver, Feedback
from policyloop.robot.errors import BackendFault, ConfigError, setting, unknown_name
from policyloop.robot.spec import Array

_RANGES_DEG = ((-150, 150), (0, 180), (-170, 0), (-100, 100), (-70, 70), (-120, 120))
_SPEED_RAD_S = 3.0
_UNITS_PER_RAD = 1000 * 180 / math.pi
_CAN_CONTROL, _TEACHING, _JOINT_MOVES, _FULL_SPEED = 1, 2, 1, 100
_ARM_FRAMES, _GRIPPER_FRAME, _MOTOR_FRAMES = (0x2A1, 0x2A5, 0x2A6, 0x2A7), 0x2A8, range(0x261, 0x267)
_ENABLE_S, _SLACK_DEG = 5.0, 4.0
_MOST_GRIP_NM = 5.0


class Piper(LabArm):
    """`options` and the rest are the keys of `configs/backend/piper.yaml`."""

    def __init__(
        self,
        channel: str,
        interface: str = "socketcan",
        gripper: bool = True,
        gripper_stroke_m: float = 0.07,
        gripper_torque_nm: float = 1.0,
        **options: Any,
    ) -> None:
        if not 0 < gripper_stroke_m <= 0.1 or not 0 < gripper_torque_nm <= _MOST_GRIP_NM:
            raise ConfigError(
                f"{setting('backend.gripper_stroke_m')} can be up to 0.1, "
                f"and {setting('backend.gripper_torque_nm')} up to {_MOST_GRIP_NM:g}."
            )
        if interface not in can.VALID_INTERFACES:
            raise unknown_name(setting("backend.interface"), interface, sorted(can.VALID_INTERFACES))
        if channel.startswith("/") and not Path(channel.partition("@")[0]).exists():
            raise ConfigError(
                f"There is no port {channel}. Plug the adapter in, or correct {setting('backend.channel')}."
            )
        settings = Options.of(options)
        joints = (
            settings.joint(f"joint{number}", math.radians(low), math.radians(high), _SPEED_RAD_S)
            for number, (low, high) in enumerate(_RANGES_DEG, 1)
        )
        driver = _Can(channel, interface, gripper_stroke_m if gripper else None, gripper_torque_nm)
        channels = (*joints, GRIPPER) if gripper else tuple(joints)
        super().__init__("piper" if gripper else "piper_flange", driver, channels, settings)


class _Sdk(C_PiperInterface_V2):  # type: ignore[misc]
    """The SDK reads zero for a frame that never came, and keeps one stamp for several frames."""

    arrived_s: dict[int, float]

    def ParseCANFrame(self, frame: Any) -> None:
        super().ParseCANFrame(frame)
        self.arrived_s[frame.arbitration_id] = time.monotonic()


class _Can(Driver):
    causes = "Check its power and its CAN cable, that the bus is up at 1 Mbit/s, and backend.gripper."

    def __init__(self, channel: str, interface: str, stroke_m: float | None, torque_nm: float) -> None:
        self.title, self.identity, self._bus = (
            f"The Piper on {channel}",
            f"piper {channel}",
            (channel, interface),
        )
        self._stroke_um, self._torque = stroke_m and 1e6 * stroke_m, round(1000 * torque_nm)
        self._frames = (*_ARM_FRAMES, _GRIPPER_FRAME) if stroke_m else _ARM_FRAMES
        self._is_engaged = False
        self._sdk: Any = None

    def connect(self) -> Mapping[str, str]:
        self._sdk = _Sdk(self._bus[0], judge_flag=False, can_auto_init=False)
        self._sdk.arrived_s = {}
        try:
            self._sdk.CreateCanBus(*self._bus)
        except ConnectionError as error:
            raise BackendFault(f"{self.title}: the bus cannot be opened. {self.causes}") from error
        self._sdk.ConnectPort()
        return {"bus": " ".join(reversed(self._bus))}

    def read(self) -> Feedback | None:
        sdk = self._sdk
        if not set(self._frames) | set(_MOTOR_FRAMES) <= set(arrived_s := dict(sdk.arrived_s)):
            return None
        joints = sdk.GetArmJointMsgs().joint_state
        positions = [getattr(joints, f"joint_{number}") / _UNITS_PER_RAD for number in range(1, 7)]
        if self._stroke_um:
            positions.append(sdk.GetArmGripperMsgs().gripper_state.grippers_angle / self._stroke_um)
        oldest_s = min(arrived_s[frame] for frame in self._frames)
        return Feedback(np.array(positions), oldest_s, self._fault(sdk.GetArmStatus().arm_status))

    def engage(self, pose: Array) -> None:
        sdk, deadline_s = self._sdk, time.monotonic() + _ENABLE_S
        if sdk.GetArmStatus().arm_status.ctrl_mode == _TEACHING:
            raise BackendFault(
                f"{self.title} is in teaching mode, which only a reset ends. That drops the arm, so lay it "
                "down and turn it off and on."
            )
        low, high = np.array(_RANGES_DEG).T
        if (beyond := np.abs(np.degrees(pose[:6]) - np.degrees(pose[:6]).clip(low, high))).max() > _SLACK_DEG:
            raise BackendFault(
                f"{self.title} has joint{beyond.argmax() + 1} {beyond.max():.0f} degrees outside its range, "
                "and would snap into it. Turn it back by hand."
            )
        # An old goal would take effect with the motors or with the mode, so this one goes before each.
        self._send_joints(pose)
        while not sdk.EnablePiper():
            if time.monotonic() > deadline_s:
                raise BackendFault(f"{self.title} did not enable its motors. {self.causes}")
            time.sleep(0.01)
        self._send_joints(pose)
        sdk.MotionCtrl_2(_CAN_CONTROL, _JOINT_MOVES, _FULL_SPEED, 0)
        while sdk.GetArmStatus().arm_status.ctrl_mode != _CAN_CONTROL:
            if time.monotonic() > deadline_s:
                raise BackendFault(f"{self.title} did not accept control over CAN. Is it set up as a leader?")
            self._send_joints(pose)
            sdk.MotionCtrl_2(_CAN_CONTROL, _JOINT_MOVES, _FULL_SPEED, 0)
            time.sleep(0.01)
        self._is_engaged = True

    def send(self, setpoint: Array, moves_gripper: bool) -> None:
        self._send_joints(setpoint)
        if self._stroke_um and moves_gripper:
            self._sdk.GripperCtrl(
                round(self._stroke_um * float(np.clip(setpoint[6], 0, 1))), self._torque, 1, 0
            )

    def close(self) -> None:
        """Nothing is sent, so it keeps its last goal."""

    def _send_joints(self, setpoint: Array) -> None:
        # A limp arm rests slightly beyond its range, and a goal out there is an error to the firmware.
        low, high = 1000 * np.array(_RANGES_DEG).T
        self._sdk.JointCtrl(*np.clip(setpoint[:6] * _UNITS_PER_RAD, low, high).round().astype(int).tolist())

    def _fault(self, status: Any) -> str | None:
        if code := int(status.arm_status):
            name = status.arm_status.name.replace("_", " ").lower()
            return f"{self.title} reports '{name}' (status {code:#04x}, error {status.err_code:#06x})."
        if not self._is_engaged:
            return None
        if off := [str(n) for n, is_on in enumerate(self._sdk.GetArmEnableStatus(), 1) if not is_on]:
            return f"{self.title} has turned off the motor of joint {', '.join(off)}, so it may fall."
        return None if status.ctrl_mode == _CAN_CONTROL else f"{self.title} has left control over CAN."
