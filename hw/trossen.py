"""A Trossen WidowX AI, through its maker's driver."""

import ipaddress
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import numpy as np
import trossen_arm

from policyloop.hw.arm import NOT_GIVEN, Arm, before_any_motion
from policyloop.hw.sensors import Sensors
from policyloop.hw.settings import check_rates
from policyloop.robot.backend import Observation
from policyloop.robot.errors import BackendFault, ConfigError, PolicyLoopError, setting
from policyloop.robot.spec import OPENING, Array, Channel, RobotSpec, require_positive

_CAUSES = "Check the controller's power, the network cable, and that no other program is connected."


class WidowXAI(Arm):
    """Joints `joint_0` to `joint_5` and `gripper`, within the limits that the controller reports."""

    def __init__(
        self,
        address: str,
        end_effector: Literal["follower", "base", "leader"] = "follower",
        rate_hz: float = 30.0,
        max_speed: float = 2.0,
        max_acceleration: float = 30.0,
        timeout_s: float = 1.0,
        clear_error: bool = False,
        cameras: Mapping[str, Any] | None = None,
        latency_ms: float = 0.0,
        start_pose: Mapping[str, float] | None = NOT_GIVEN,
        park_pose: Mapping[str, float] | None = None,
        raised_pose: Mapping[str, float] | None = None,
    ) -> None:
        for key, value in {"max_speed": max_speed, "timeout_s": timeout_s}.items():
            require_positive(key, value)
        require_positive("max_acceleration", max_acceleration)
        check_rates("the arm", max_speed, max_acceleration)
        try:
            self._address = str(ipaddress.IPv4Address(address))
        except ValueError as error:
            raise ConfigError(
                f"{setting('backend.address')} must be the arm's IPv4 address, not '{address}'."
            ) from error
        self._timeout_s, self._engaged = timeout_s, False
        self._reading_id, self._reading_ns = None, time.monotonic_ns()
        self._driver = trossen_arm.TrossenArmDriver()
        self._driver.set_log_level(trossen_arm.LogLevel.warn)
        with ExitStack() as opened, self._reporting(ConfigError):
            sensors = Sensors(cameras, None, rate_hz, latency_ms=latency_ms)
            opened.callback(sensors.close)
            gripper = getattr(trossen_arm.StandardEndEffector, f"wxai_v0_{end_effector}")
            self._driver.configure(
                trossen_arm.Model.wxai_v0, gripper, self._address, clear_error, 5 * timeout_s
            )
            opened.callback(self._driver.cleanup)
            super().__init__(sensors, {"firmware": self._driver.get_controller_version()})
            channels = self._read_limits(max_speed, max_acceleration)
            self.spec = RobotSpec(
                name="widowx_ai",
                rate_hz=rate_hz,
                state=channels,
                action=channels,
                cameras=sensors.cameras,
                sensors=sensors.depths,
            )
            self._set_poses(start_pose, raised_pose, park_pose)
            self._opened = opened.pop_all()

    def require_ready(self) -> None:
        with before_any_motion():
            self._read()

    def engage(self) -> None:
        if not self._engaged:
            self._read()  # A silent controller's last pose must not become the goal.
            with self._reporting():
                self._driver.set_all_modes(trossen_arm.Mode.position)
                self._driver.set_all_positions(self._driver.get_all_positions(), 0.0, False)
            self._engaged = True

    def observe(self) -> Observation:
        state = self._read()
        state[-1] = (state[-1] - self._closed_m) / self._stroke_m
        return self.sensors.observe(state.astype(np.float32), self._reading_ns)

    def act(self, action: Array) -> None:
        goal = [*map(float, action[:-1]), self._closed_m + float(action[-1]) * self._stroke_m]
        with self._reporting():  # The driver glides there, over one period.
            self._driver.set_all_positions(goal, self.spec.period_s, False)

    def release(self) -> None:
        """The driver has no way to cut the power. Its idle mode brakes the joints."""
        with self._reporting():
            self._driver.set_all_modes(trossen_arm.Mode.idle)
        self._engaged = False

    def close(self) -> None:
        with self._reporting():
            self._opened.close()

    def _read(self) -> Array:
        """The driver keeps returning its last reading when the controller falls silent, so count them."""
        with self._reporting():
            output = self._driver.get_robot_output()
        now_ns = time.monotonic_ns()
        if output.header.id != self._reading_id:
            self._reading_id, self._reading_ns = output.header.id, now_ns
        if (silent_s := (now_ns - self._reading_ns) / 1e9) > self._timeout_s:
            raise BackendFault(
                f"The WidowX AI at {self._address} has been silent for {silent_s:.1f} s. {_CAUSES}"
            )
        return np.array(list(output.joint.all.positions))

    def _read_limits(self, max_speed: float, max_acceleration: float) -> tuple[Channel, ...]:
        *joints, gripper = self._driver.get_joint_limits()
        self._closed_m, self._stroke_m = gripper.position_min, gripper.position_max - gripper.position_min
        arm = [
            Channel(
                f"joint_{index}",
                "rad",
                joint.position_min,
                joint.position_max,
                min(max_speed, joint.velocity_max),
                max_acceleration,
            )
            for index, joint in enumerate(joints)
        ]
        return (*arm, Channel("gripper", OPENING, 0.0, 1.0, gripper.velocity_max / self._stroke_m))

    @contextmanager
    def _reporting(self, kind: type[PolicyLoopError] = BackendFault) -> Iterator[None]:
        try:
            yield
        except (trossen_arm.RuntimeError, trossen_arm.LogicError) as error:
            cause = " ".join(str(error).partition("Please refer")[0].split()).rstrip(".")
            raise kind(f"The WidowX AI at {self._address}: {cause}. {_CAUSES}") from error
