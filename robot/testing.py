"""The tests that every backend must pass, to run on your own with pytest:

    class TestMyArm(BackendContract):
        def make_backend(self):
            return MyArm(port="/dev/ttyACM0")

They move a physical arm: each joint in turn by `step`, and back. They do so without the control
loop, within the limits that the backend declares, so give the arm room and an empty gripper.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from policyloop.robot.backend import Backend, Observation
from policyloop.robot.spec import OPENING, Array, Channel, RobotSpec, names


class BackendContract(ABC):
    """Subclass it under a name that starts with `Test`, and provide `make_backend`."""

    step = 0.05
    """How far a channel is moved, in radians or opening. One in metres goes a fifth of this."""
    tolerance = 0.3
    """The share of that distance by which a channel may miss its target."""
    move_s = 0.5
    """The time given to a move, and then again to settling."""

    @abstractmethod
    def make_backend(self) -> Backend:
        """A new backend, not yet reset."""

    def test_declares_the_stack_units(self) -> None:
        with self._running() as backend:
            for channel in backend.spec.state + backend.spec.action:
                assert channel.unit in ("rad", "m", OPENING), f"{channel.name} is in {channel.unit}"

    def test_observation_matches_the_spec(self) -> None:
        with self._running() as backend:
            spec, seen = backend.spec, backend.observe()
            assert seen.state.shape == (len(spec.state),), f"the state has shape {seen.state.shape}"
            assert seen.state.dtype.kind == "f", f"the state has dtype {seen.state.dtype}"
            assert np.isfinite(seen.state).all(), f"the state is {seen.state}"
            assert set(seen.images) == set(names(spec.cameras)), f"the cameras are {list(seen.images)}"
            for camera in spec.cameras:
                image = seen.images[camera.name]
                assert image.shape == (camera.height, camera.width, 3), f"{camera.name} is {image.shape}"
                assert image.dtype == np.uint8, f"{camera.name} has dtype {image.dtype}"
            assert set(seen.sensors) == set(names(spec.sensors)), f"the sensors are {list(seen.sensors)}"
            for sensor in spec.sensors:
                found = seen.sensors[sensor.name].shape, seen.sensors[sensor.name].dtype.name
                assert found == (sensor.shape, sensor.dtype), f"{sensor.name} is {found}"

    def test_state_is_within_its_limits(self) -> None:
        with self._running() as backend:
            self._assert_in_range(backend)

    def test_timestamps_are_monotonic_clock_readings(self) -> None:
        with self._running() as backend:
            began_ns = time.monotonic_ns()
            stamps = [seen.capture_ns for seen in self._move(backend, _pose(backend), _pose(backend))]
            assert stamps == sorted(stamps), "capture_ns went backwards"
            assert began_ns < stamps[-1] <= time.monotonic_ns(), "capture_ns is not a fresh monotonic_ns()"

    def test_holding_stays_still(self) -> None:
        with self._running() as backend:
            start = _pose(backend)
            self._move(backend, start, start)
            self._assert_at(backend, start)

    def test_each_channel_follows_a_small_motion(self) -> None:
        with self._running() as backend:
            start = _pose(backend)
            for index in range(len(start)):
                target = self._stepped(backend.spec, start, index)
                self._move(backend, start, target)
                self._assert_at(backend, target)
                self._move(backend, target, start)

    def test_observations_never_change_afterwards(self) -> None:
        with self._running() as backend:
            start, first = _pose(backend), backend.observe()
            before = _copies(first)
            target = self._stepped(backend.spec, start, 0)
            _copies(self._move(backend, start, target)[-1])  # Reading is what may refill a shared buffer.
            after = _copies(first)
            self._move(backend, target, start)
            _assert_same(before, after, "changed after it was returned")

    def test_a_simulator_repeats_a_seed_whatever_ran_before(self) -> None:
        with self._running() as backend:
            if backend.simulated:
                first, _, again = (self._episode(backend, seed) for seed in (7, 8, 7))
                for one, other in zip(first, again, strict=True):
                    _assert_same(one, other, "differs between two runs of one seed")

    def test_closing_twice_is_harmless(self) -> None:
        with self._running() as backend:
            backend.close()

    @contextmanager
    def _running(self) -> Iterator[Backend]:
        with self.make_backend() as backend:
            backend.engage()
            backend.reset(0)
            yield backend

    def _episode(self, backend: Backend, seed: int) -> list[dict[str, Array]]:
        backend.reset(seed)
        start, first = _pose(backend), _copies(backend.observe())
        return [first, _copies(self._move(backend, start, self._stepped(backend.spec, start, 0))[-1])]

    def _move(self, backend: Backend, start: Array, end: Array) -> list[Observation]:
        """Ease from `start` to `end`, hold there, and return what was seen on the way."""
        self._assert_in_range(backend)  # From outside its range, the first target would be a jump.
        spec = backend.spec
        ticks = max(2, round(self.move_s * spec.rate_hz))
        shares = (1 - np.cos(np.pi * np.minimum(np.arange(1, 2 * ticks + 1) / ticks, 1))) / 2
        actions = _as_actions(spec, start, start + np.outer(shares, end - start))
        seen = []
        for action in actions:
            backend.act(action)
            if not backend.simulated:
                time.sleep(spec.period_s)
            seen.append(backend.observe())
        return seen

    def _stepped(self, spec: RobotSpec, pose: Array, index: int) -> Array:
        """`pose` with one channel moved a step towards the middle of its range."""
        channel = spec.state[_measured(spec)[index]]
        middle = 0.0 if channel.low is None or channel.high is None else (channel.low + channel.high) / 2
        target = pose.copy()
        target[index] += np.copysign(self._step(channel), middle - pose[index])
        return target

    def _assert_in_range(self, backend: Backend) -> None:
        for channel, value in zip(backend.spec.state, backend.observe().state, strict=True):
            slack = self._slack(channel)
            assert channel.low is None or value >= channel.low - slack, f"{channel.name} is {value}"
            assert channel.high is None or value <= channel.high + slack, f"{channel.name} is {value}"

    def _assert_at(self, backend: Backend, target: Array) -> None:
        for channel, value, wanted in zip(backend.spec.action, _pose(backend), target, strict=True):
            assert abs(value - wanted) <= self._slack(channel), (
                f"{channel.name} is at {value:.4f} and should be at {wanted:.4f}"
            )

    def _step(self, channel: Channel) -> float:
        return self.step / 5 if channel.unit == "m" else self.step

    def _slack(self, channel: Channel) -> float:
        return self.tolerance * self._step(channel)


def _measured(spec: RobotSpec) -> list[int]:
    """Where in the state each action channel is measured."""
    missing = set(names(spec.action)) - set(names(spec.state))
    assert not missing, f"no state channel measures the actions {sorted(missing)}"
    return [names(spec.state).index(name) for name in names(spec.action)]


def _pose(backend: Backend) -> Array:
    return backend.observe().state[_measured(backend.spec)].astype(np.float64)


def _as_actions(spec: RobotSpec, start: Array, path: Array) -> Array:
    """The actions of the backend's own kind that follow `path`, refused if they would be too fast."""
    deltas = np.diff(path, axis=0, prepend=[start])
    speeds = np.abs(deltas).max(axis=0) * spec.rate_hz
    accelerations = np.abs(np.diff(deltas, axis=0, prepend=0)).max(axis=0) * spec.rate_hz**2
    for channel, speed, acceleration in zip(spec.action, speeds, accelerations, strict=True):
        allowed = speed <= (channel.max_speed or np.inf) and acceleration <= (
            channel.max_acceleration or np.inf
        )
        assert allowed, f"this move is too fast for {channel.name}: raise move_s or lower step"
    path = np.where(spec.increment_mask, deltas / spec.step_per_unit, path)
    low = [-np.inf if channel.low is None else channel.low for channel in spec.action]
    high = [np.inf if channel.high is None else channel.high for channel in spec.action]
    return np.asarray(path.clip(low, high))


def _copies(seen: Observation) -> dict[str, Array]:
    images = {f"camera {name}": image.copy() for name, image in seen.images.items()}
    sensors = {f"sensor {name}": reading.copy() for name, reading in seen.sensors.items()}
    return {"the state": seen.state.copy(), **images, **sensors}


def _assert_same(one: dict[str, Array], other: dict[str, Array], complaint: str) -> None:
    for name in one:
        assert np.array_equal(one[name], other[name]), f"{name} {complaint}"
