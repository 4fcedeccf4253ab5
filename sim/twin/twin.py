"""A whole twin: the arms that have one, its files and threads, its true state, and injected faults."""

import json
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

import zmq

from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.spec import Array, names
from policyloop.robot.transport.feed import feed_path
from policyloop.sim.backend import choose_cameras
from policyloop.sim.tasks import Task
from policyloop.sim.twin.bus import Bus
from policyloop.sim.twin.dynamixel import XL330, XL430, DynamixelServo
from policyloop.sim.twin.feed import Feed
from policyloop.sim.twin.feetech import FeetechServo
from policyloop.sim.twin.physics import LiveWorld
from policyloop.sim.twin.port import Port, feed_socket, remove_stale_files, temporary_file
from policyloop.sim.twin.servo import TICKS_PER_RAD, TICKS_PER_TURN, Event, Servo, Sweep

_MIDDLES = (2011, 2068, 1987, 2052, 2047, 2390)
"""Of the sweeps. Nobody holds an arm at the exact middle of its range while calibrating it."""

_LOGGED_EVENTS = 100_000

_USAGE = {
    "drop": "CHANCE",
    "corrupt": "CHANCE",
    "silence": "JOINT",
    "overload": "JOINT",
    "overheat": "JOINT",
    "brown_out": "JOINT",
    "old_firmware": "JOINT",
    "freeze": "CAMERA",
    "unplug": "",
    "mend": "",
    "power_cycle": "",
    "connect": "JOINT|all",
    "move": "JOINT|all POSITION|low|middle|high",
    "let_go": "",
}
_PLACES = {"low": 0.0, "middle": 0.5, "high": 1.0}


class Arm(NamedTuple):
    model: str
    servo: type[Servo]
    servo_models: tuple[int, ...]
    homing_offsets: tuple[int, ...]
    full_turn: tuple[str, ...]
    """Joints whose sweep LeRobot records as a whole turn."""
    rest: tuple[float, ...]
    travel_ticks: Mapping[str, int]
    """Between the stops, for the joints that go further on a real arm than in the model."""

    @property
    def travels_rad(self) -> dict[str, float]:
        return {name: ticks / TICKS_PER_RAD for name, ticks in self.travel_ticks.items()}

    def calibration(self, world: LiveWorld) -> dict[str, Sweep]:
        """Each sweep runs from stop to stop, and ticks rise with the model's angle."""
        sweeps = {}
        for joint, channel in enumerate(world.spec.state):
            low_rad, high_rad = world.ranges_rad[joint]
            half = round((high_rad - low_rad) / 2 * TICKS_PER_RAD)
            ends = _MIDDLES[joint] - half, _MIDDLES[joint] + half
            low, high = (0, TICKS_PER_TURN - 1) if channel.name in self.full_turn else ends
            sweeps[channel.name] = Sweep(joint + 1, 0, self.homing_offsets[joint], low, high)
        return sweeps


_SO101 = Arm(
    model="so101.xml",
    servo=FeetechServo,
    servo_models=(777,) * 6,
    homing_offsets=(-1470, 157, 1203, -688, -35, 1391),
    full_turn=("wrist_roll",),
    rest=(0.0, -1.92, 1.64, 1.25, 0.0, 0.02),
    # As in published calibrations. That of shoulder_lift, 110 degrees each way, is the longest among them.
    travel_ticks={"shoulder_pan": 2728, "shoulder_lift": 2504, "elbow_flex": 2212, "wrist_flex": 2344},
)
_KOCH = Arm(
    model="koch.xml",
    servo=DynamixelServo,
    servo_models=(XL430, XL430, XL330, XL330, XL330, XL330),
    homing_offsets=(-41, 612, -498, 377, 23, -854),
    full_turn=("shoulder_pan", "wrist_roll"),
    rest=(0.0, -0.6, 1.45, -0.2, 0.0, 0.02),
    travel_ticks={},
)
ARMS = {"so101": _SO101, "so100": _SO101, "koch": _KOCH}


class Twin:
    """Answers at `port` from construction until `close`. `image_size` is (height, width) in pixels.

    `seed` decides which replies are dropped or corrupted. A `leader` stays where it is put, and never falls.
    A `factory` twin has new servos and no calibration file, and leaves the judging of episodes to a person.
    The methods that inject a fault or move a joint take effect before they return, from any thread.
    """

    usage = tuple(f"{name} {words}".strip() for name, words in _USAGE.items())

    def __init__(
        self,
        arm: str,
        port: str | Path,
        task: Task,
        cameras: Sequence[str] = ("front", "wrist"),
        image_size: Sequence[int] = (96, 96),
        leader: bool = False,
        seed: int = 0,
        ros2: bool = False,
        factory: bool = False,
    ) -> None:
        if arm not in ARMS:
            raise unknown_name("arm", arm, ARMS)
        self.port = str(Path(port).expanduser().absolute())
        self.calibration = Path(f"{self.port}.json")
        self.feed = feed_path(self.port)
        self._events: deque[Event] = deque(maxlen=_LOGGED_EVENTS)
        self._stopping = threading.Event()
        self._failure: Exception | None = None
        design = ARMS[arm]
        world = LiveWorld(task, design.model, design.rest, leader, design.travels_rad)
        chosen = choose_cameras(world.model, cameras, image_size)
        sweeps = design.calibration(world)
        servos = [
            design.servo(world, joint, design.servo_models[joint], sweep, self._events.append)
            for joint, sweep in enumerate(sweeps.values())
        ]
        for servo in servos if factory else ():
            servo.reset_to_factory()
        self._bus = Bus(Port(Path(self.port)), world, servos, seed)
        calibration = json.dumps({name: sweep._asdict() for name, sweep in sweeps.items()}, indent=4)
        with ExitStack() as stack:
            self._feed = Feed(
                self._take_files(stack, None if factory else calibration), self._bus, task, chosen, factory
            )
            self._start(stack, self._bus.serve, self._bus.unplug)
            self._start(stack, self._feed.serve, self._feed.close)
            if ros2:
                from policyloop.sim.twin.ros2 import Ros2Robot  # It needs an extra.

                robot = Ros2Robot(self._bus, self.feed)
                self._start(stack, robot.serve, robot.close)
            self._undo = stack.pop_all()

    @property
    def joints(self) -> Array:
        """The true pose: radians, and the gripper's opening."""
        with self._bus.now():
            return self._bus.world.joints

    @property
    def log(self) -> list[Event]:
        """The goals that were accepted and the changes of torque, oldest first."""
        with self._bus.now():
            self._bus.answer()
            return list(self._events)

    @property
    def counts(self) -> Counter[str]:
        """Of "replies", and of those that were hit by "drop" and "corrupt"."""
        return self._bus.counts.copy()

    def registers(self, name: str) -> dict[str, int]:
        """One register of every servo, by joint. The servo's `TABLE` has the names."""
        with self._bus.now():
            self._bus.answer()
            for servo in self._bus.servos.values():
                servo.sense()
            return {joint: servo[name] for joint, servo in self._bus.servos.items()}

    def set_register(self, joint: str, name: str, value: int) -> None:
        """Change a register behind the driver's back, whatever the servo's rules say."""
        with self._bus.now():
            self._bus.servos[joint][name] = value
            self._bus.servos[joint].drive_motor()

    def parse(self, line: str) -> Callable[[], None]:
        """Check a line such as "silence elbow_flex", and give the call that carries it out."""
        name, *words = line.split()
        if name not in _USAGE:
            raise unknown_name("command", name, _USAGE)
        kinds = _USAGE[name].split()
        if len(words) != len(kinds):
            raise ConfigError(f"Write it as: {name} {_USAGE[name]}".strip())
        for kind, word in zip(kinds, words, strict=True):
            self._check(kind, word)
        return lambda: getattr(self, name)(*words)

    def drop(self, chance: float) -> None:
        """Lose each servo's reply with this chance."""
        self._bus.chances["drop"] = _chance(chance)

    def corrupt(self, chance: float) -> None:
        """Flip one bit of each servo's reply with this chance."""
        self._bus.chances["corrupt"] = _chance(chance)

    def silence(self, joint: str) -> None:
        """The servo neither hears nor answers, and holds its last goal."""
        self._inject(joint, "silence")

    def overload(self, joint: str) -> None:
        self._inject(joint, "overload")

    def overheat(self, joint: str) -> None:
        self._inject(joint, "overheat")

    def brown_out(self, joint: str) -> None:
        """The servo restarts, and so wakes without torque."""
        self._check("JOINT", joint)
        with self._bus.now():
            self._bus.servos[joint].restart()

    def old_firmware(self, joint: str) -> None:
        """A Feetech servo reports version 3.9, where the others have 3.10. `mend` does not update it."""
        self._check("JOINT", joint)
        with self._bus.now():
            servo = self._bus.servos[joint]
            if "firmware_minor" not in servo.TABLE:
                raise ConfigError("old_firmware needs an arm of Feetech servos, such as so101.")
            servo.flash("firmware_minor", 9)

    def freeze(self, camera: str) -> None:
        """The camera's picture and its time stop changing."""
        self._check("CAMERA", camera)
        self._feed.frozen.add(camera)

    def unplug(self) -> None:
        """Pull the USB cable: the port vanishes, and the servos keep their power."""
        self._bus.unplug()

    def mend(self) -> None:
        """End every fault, and plug the cable back in."""
        with self._bus.now():
            self._bus.chances.update(drop=0.0, corrupt=0.0)
            self._feed.frozen.clear()
            for servo in self._bus.servos.values():
                servo.faults.clear()
            self._bus.port.plug()

    def power_cycle(self) -> None:
        with self._bus.now():
            for servo in self._bus.servos.values():
                servo.restart()

    def connect(self, joint: str) -> None:
        """Leave only this servo on the board's cable, or all of them. Each loses its power meanwhile."""
        self._check("JOINT|all", joint)
        with self._bus.now():
            self._bus.disconnected = set() if joint == "all" else set(self._bus.servos) - {joint}
            self.power_cycle()

    def move(self, joint: str, position: float | str) -> None:
        """Carry a joint without torque to `position` (radians, or the gripper's opening), within its range.

        The hand then holds the whole arm still, until `let_go` or until the torque comes on.
        """
        self._check("JOINT|all", joint)
        with self._bus.now():
            pose = self._bus.world.joints
            for index, channel in enumerate(self._bus.world.spec.state):
                if joint not in (channel.name, "all"):
                    continue
                if self._bus.servos[channel.name]["torque_enable"]:
                    raise ConfigError(f"{channel.name} has its torque on, so a hand cannot move it.")
                assert channel.low is not None and channel.high is not None
                pose[index] = _within(position, channel.low, channel.high)
            self._bus.world.hold(pose)

    def let_go(self) -> None:
        with self._bus.now():
            self._bus.world.let_go()

    def check(self) -> None:
        """Raise the error that stopped the twin, if one has."""
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def close(self) -> None:
        self._undo.close()
        self.check()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _inject(self, joint: str, fault: str) -> None:
        self._check("JOINT", joint)
        with self._bus.now():
            self._bus.servos[joint].faults.add(fault)

    def _check(self, kind: str, word: str) -> None:
        joints = list(self._bus.servos)
        choices: dict[str, Sequence[str]] = {"JOINT": joints, "JOINT|all": [*joints, "all"]}
        choices["CAMERA"] = names(self._feed.cameras)
        if word not in choices.get(kind, [word]):
            raise unknown_name(kind.partition("|")[0].lower(), word, choices[kind])

    def _take_files(self, stack: ExitStack, calibration: str | None) -> zmq.Socket[bytes]:
        port = self._bus.port
        try:
            remove_stale_files(port.path)
            port.plug()
            stack.callback(port.unplug)
            if calibration is not None:
                stack.enter_context(temporary_file(self.calibration, f"{calibration}\n".encode()))
            return stack.enter_context(feed_socket(port.path))
        except (OSError, zmq.ZMQError) as error:
            raise ConfigError(
                f"Cannot put a twin at {port.path}: {error.strerror}. Choose another port."
            ) from error

    def _start(self, stack: ExitStack, serve: Callable[[], None], finish: Callable[[], None]) -> None:
        def run() -> None:
            try:
                while not self._stopping.is_set():
                    serve()
            except Exception as error:  # noqa: BLE001 - `check` raises it on the owner's thread
                self._failure = error
                self._stopping.set()
            finally:
                finish()

        thread = threading.Thread(target=run, name="twin", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(self._stopping.set)


def _chance(value: float | str) -> float:
    return _number(value, 0.0, 1.0, "A chance is a number from 0 to 1")


def _within(position: float | str, low: float, high: float) -> float:
    if position in _PLACES:
        return low + _PLACES[str(position)] * (high - low)
    return min(max(_number(position, -1e6, 1e6, "A position is a number, low, middle or high"), low), high)


def _number(value: float | str, low: float, high: float, rule: str) -> float:
    try:
        if low <= float(value) <= high:
            return float(value)
    except ValueError:
        pass
    raise ConfigError(f"{rule}, not '{value}'.")
