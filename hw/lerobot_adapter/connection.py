"""Building a LeRobot robot from its type and keys, and connecting it without moving it.

Its `connect` turns the torque on towards whatever goal the servos last had, and there is no reading without
it. So where the robot has serial servo buses, those are opened alone until the arm is to be powered.
"""

import dataclasses
import errno
import logging
import os
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from msgspec.structs import replace

from policyloop.hw.servos.description import WHOLE_ENCODER, check_sweep, shipped_for
from policyloop.robot.errors import BackendFault, ConfigError, PolicyLoopError, setting, unknown_name

log = logging.getLogger(__name__)

_UNITS = {"DEGREES": "deg", "RANGE_M100_100": "centered", "RANGE_0_100": "percent"}
_SLACK_TICKS = 60
"""About five degrees. Gravity pushes a resting arm a little past the ends of its sweep."""


@contextmanager
def reporting(doing: str, kind: type[PolicyLoopError] = BackendFault) -> Iterator[None]:
    """LeRobot and its plugins raise exceptions of any class."""
    try:
        yield
    except PolicyLoopError:
        raise
    except Exception as error:
        raise kind(f"LeRobot could not {doing}: {' '.join(str(error).split()) or repr(error)}") from error


def make_robot(kind: str, keys: Mapping[str, Any]) -> Any:
    """What LeRobot's own commands make of `--robot.type=kind` and `--robot.KEY=VALUE`."""
    if find_spec("lerobot") is None:
        raise ConfigError(
            "This backend needs LeRobot in this environment: pip install 'lerobot[feetech]', "
            "or the extra that your robot needs."
        )
    import lerobot.robots

    _register_types(kind)
    choices = lerobot.robots.RobotConfig.get_known_choices()
    if kind not in choices:
        raise unknown_name("LeRobot robot type", kind, sorted(choices))
    fields = [field.name for field in dataclasses.fields(choices[kind])]
    for key in keys:
        if key not in fields:
            raise unknown_name(f"key of {kind}", key, fields)
    with reporting(f"build {kind} from {setting('backend.robot')}", ConfigError):
        config = import_module("draccus").decode(lerobot.robots.RobotConfig, {**keys, "type": kind})
        return lerobot.robots.make_robot_from_config(config)


def parts_of(robot: Any) -> list[Any]:
    """The robot, and those that it is made of, as a two-armed one is."""
    from lerobot.robots import Robot

    return [
        robot,
        *(part for item in vars(robot).values() if isinstance(item, Robot) for part in parts_of(item)),
    ]


def _register_types(wanted: str) -> None:
    """A type is known once its module has been imported."""
    import lerobot.robots
    from lerobot.utils.import_utils import register_third_party_plugins

    import_module("lerobot.cameras.opencv")
    register_third_party_plugins()
    modules = [module.name for module in pkgutil.iter_modules(lerobot.robots.__path__) if module.ispkg]
    for name in sorted(modules, key=lambda name: name[:2] != wanted[:2]):
        if wanted in lerobot.robots.RobotConfig.get_known_choices():
            return
        try:
            import_module(f"lerobot.robots.{name}")
        except ImportError as error:
            log.warning("LeRobot's %s is not available: %s", name, error)


class Connection:
    """Opens a robot without powering it, where that is possible. `close` leaves the torque as it is."""

    def __init__(self, robot: Any) -> None:
        from lerobot.motors.motors_bus import SerialMotorsBus

        self._robot = robot
        parts = parts_of(robot)
        self._buses = [
            bus for part in parts for bus in vars(part).values() if isinstance(bus, SerialMotorsBus)
        ]
        self._cameras = list(getattr(robot, "cameras", {}).values())
        self._locks = ExitStack()
        self._whole = False  # Whether only the robot's own connect and disconnect can be used.
        for part in parts:  # Garbage collection disconnects a robot too.
            if hasattr(getattr(part, "config", None), "disable_torque_on_disconnect"):
                part.config.disable_torque_on_disconnect = False

    @property
    def has_bus(self) -> bool:
        return bool(self._buses)

    def require_units(self, units: Mapping[str, str]) -> None:
        """Degrees and -100..100 look alike, so check the declared units where a bus tells its own."""
        for prefix, part in self._parts_with_a_bus():
            for name, motor in part.bus.motors.items():
                used = _UNITS[motor.norm_mode.name]
                if (declared := units.get(prefix + name, used)) != used:
                    raise ConfigError(f"LeRobot gives '{prefix}{name}' in the unit {used}, not {declared}.")

    def check_sweeps(self, travels: Mapping[str, float | None]) -> None:
        """Check the calibration of each part that is one of our arms too, since its stops are known."""
        for prefix, part in self._parts_with_a_bus():
            arm = shipped_for(f"robots/{part.name}")
            for name, entry in part.bus.calibration.items():
                if arm is not None and name in arm.joints:
                    joint = arm.joints[name]
                    joint = replace(joint, travel=travels.get(prefix + name) or joint.travel)
                    ends = entry.range_min, entry.range_max
                    if warning := check_sweep(prefix + name, joint, *ends, str(part.calibration_fpath)):
                        log.warning("%s", warning)
                elif prefix + name in travels and entry.range_max - entry.range_min >= WHOLE_ENCODER:
                    log.warning(
                        "In %s, '%s' spans the whole encoder. If that joint has stops, calibrate again.",
                        part.calibration_fpath,
                        prefix + name,
                    )

    def open(self, may_power: bool) -> None:
        for bus in self._buses:
            if hasattr(bus, "port_handler"):
                self._locks.enter_context(_locked(bus.port))
            else:  # From LeRobot 0.7 a bus takes this same lock, but blames the port's name if it cannot.
                with _locked(bus.port):
                    pass
        for device in [*self._buses, *self._cameras] if self._buses else []:
            device.connect()
        if not self._robot.is_connected:
            if not may_power:
                raise ConfigError(
                    "This robot can be read only after LeRobot's connect(), which may power and move it. "
                    "Put it at rest with room around it, and add "
                    f"{setting('backend.power_on_connect', True)}."
                )
            self._close_devices()
            self._whole = True
            self._robot.connect(calibrate=False)
        if not self._robot.is_calibrated:
            raise ConfigError(
                f"The calibration {self._robot.calibration_fpath} is missing, or is not this robot's. "
                f"Check {setting('backend.robot.id')}, or run lerobot-calibrate."
            )

    def read_poses_in_range(self) -> list[dict[str, int]]:
        """Each bus's present ticks. A pose from which the arm would jump is a fault."""
        if self._whole:
            return []
        poses = [bus.sync_read("Present_Position", normalize=False, num_retry=2) for bus in self._buses]
        for bus, pose in zip(self._buses, poses, strict=True):
            _require_in_range(bus.calibration, pose)
        return poses

    def engage(self) -> None:
        if self._whole:
            return
        poses = self.read_poses_in_range()
        # connect() drops the torque for a moment, which would let a raised arm sag.
        if all(
            all(bus.sync_read("Torque_Enable", normalize=False, num_retry=2).values()) for bus in self._buses
        ):
            return
        for bus, pose in zip(self._buses, poses, strict=True):
            for motor, ticks in pose.items():  # One at a time, since only those writes are acknowledged.
                bus.write("Goal_Position", motor, ticks, normalize=False, num_retry=2)
        self._close_devices()
        self._robot.connect(calibrate=False)

    def release(self) -> None:
        if not self._buses:
            log.warning("LeRobot has no call that turns this robot's motors off, so they stay on.")
        with ExitStack() as pending:  # One faulty servo must not leave the others powered.
            for bus in self._buses:
                for motor in bus.motors:
                    pending.callback(bus.disable_torque, motor, num_retry=2)

    def close(self) -> None:
        with self._locks:
            if self._whole and self._robot.is_connected:
                self._robot.disconnect()
            self._close_devices()

    def _parts_with_a_bus(self) -> Iterator[tuple[str, Any]]:
        """Each with the prefix of its joints' names, such as "left_" for `left_arm`."""
        for part in parts_of(self._robot):
            if getattr(part, "bus", None) in self._buses:
                yield (
                    next((f"{key[:-4]}_" for key, item in vars(self._robot).items() if item is part), ""),
                    part,
                )

    def _close_devices(self) -> None:
        with ExitStack() as pending:
            for bus in self._buses:  # They close last, so that their own locks are off only for a moment.
                if bus.is_connected:
                    pending.callback(bus.disconnect, disable_torque=False)
            for camera in self._cameras if self._buses else ():
                if camera.is_connected:
                    pending.callback(camera.disconnect)


@contextmanager
def _locked(port: str) -> Iterator[None]:
    if sys.platform == "win32":  # It lets only one program open a port anyway.
        yield
        return
    import fcntl

    with ExitStack() as opened:
        try:
            descriptor = os.open(port, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            opened.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.EBUSY):  # LeRobot 0.7 also bars opening the port.
                raise
            raise ConfigError(
                f"The port {port} is in use by another program. Stop that one first."
            ) from error
        yield


def _require_in_range(calibration: Mapping[str, Any], pose: Mapping[str, int]) -> None:
    for motor, ticks in pose.items():
        if (
            not calibration[motor].range_min - _SLACK_TICKS
            <= ticks
            <= calibration[motor].range_max + _SLACK_TICKS
        ):
            raise BackendFault(
                f"'{motor}' is outside its calibrated range, and would jump when powered. "
                "Move it towards its middle by hand, or calibrate again."
            )
