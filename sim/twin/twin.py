"""A whole twin: its files, its two threads, and a view of its true state."""

import json
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import zmq

from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.spec import Array
from policyloop.robot.transport.feed import feed_path
from policyloop.sim.backend import choose_cameras
from policyloop.sim.tasks import Task
from policyloop.sim.twin.arms import ARMS
from policyloop.sim.twin.bus import Bus
from policyloop.sim.twin.controls import Controls
from policyloop.sim.twin.feed import Feed
from policyloop.sim.twin.physics import LiveWorld
from policyloop.sim.twin.port import Port, feed_socket, lent_file, make_way
from policyloop.sim.twin.servo import Event

_LOGGED_EVENTS = 100_000


class Twin(Controls):
    """Answers at `port` from construction until `close`. `image_size` is (height, width) in pixels.

    `seed` decides which replies are dropped or corrupted. A `leader` stays where it is put, and never falls.
    """

    def __init__(
        self,
        arm: str,
        port: str | Path,
        task: Task,
        cameras: Sequence[str] = ("front", "wrist"),
        image_size: Sequence[int] = (96, 96),
        leader: bool = False,
        seed: int = 0,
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
        chosen = choose_cameras(world, cameras, image_size)
        sweeps = design.calibration(world)
        servos = [
            design.servo(world, joint, design.servo_models[joint], sweep, self._events.append)
            for joint, sweep in enumerate(sweeps.values())
        ]
        self._bus = Bus(Port(Path(self.port)), world, servos, seed)
        calibration = json.dumps({name: sweep._asdict() for name, sweep in sweeps.items()}, indent=4)
        with ExitStack() as stack:
            self._feed = Feed(self._take_files(stack, calibration), self._bus, task, chosen)
            self._start(stack, self._bus.serve, self._bus.unplug)
            self._start(stack, self._feed.serve, self._feed.close)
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
        """Of "replies", and of those that met with "drop" and "corrupt"."""
        return self._bus.counts.copy()

    def registers(self, name: str) -> dict[str, int]:
        """One register of every servo, by joint. `policyloop.sim.twin.tables` has the names."""
        with self._bus.now():
            self._bus.answer()
            for servo in self._bus.servos.values():
                servo.sense()
            return {joint: servo[name] for joint, servo in self._bus.servos.items()}

    def set_register(self, joint: str, name: str, value: int) -> None:
        """Change a register behind the driver's back, whatever the servo's rules say."""
        with self._bus.now():
            self._bus.servos[joint][name] = value
            self._bus.servos[joint].steer()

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

    def _take_files(self, stack: ExitStack, calibration: str) -> zmq.Socket[bytes]:
        port = self._bus.port
        try:
            make_way(port.path)
            port.plug()
            stack.callback(port.unplug)
            stack.enter_context(lent_file(self.calibration, f"{calibration}\n".encode()))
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
