"""A simulated backend, seen and driven through imperfect cameras, encoders and motors."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from policyloop.robot.backend import Backend, Observation
from policyloop.robot.data.playback import DatasetBackend
from policyloop.robot.errors import ConfigError, for_caller, setting
from policyloop.robot.spec import Array, Channel, Image, names, require_positive
from policyloop.sim.noise.webcam import CameraNoise, Webcam, stream

_SPANS = {"rad": math.tau, "deg": 360.0, "mm": 1000.0, "percent": 100.0}
"""What stands in for the range of a channel that has none. In any other unit it is 1."""
_UNBOUNDED = 1e6
"""Environments often give the largest float where they mean no limit."""


class NoisyBackend(Backend):
    """Wraps a simulated backend in what `noise=webcam` adds. An amount of 0 turns its effect off.

    `configs/noise/webcam.yaml` explains the amounts. The noise depends only on the episode's seed and the
    tick. Whatever else `backend` offers is passed through, and closing this closes it.
    """

    simulated = True
    _frames: dict[str, "_Frame"]
    _earlier_frames: dict[str, "_Frame"]
    _last_action: tuple[Array, Array] | None
    """As it was asked for, and as it was sent."""

    def __init__(
        self,
        backend: Backend,
        *,
        brightness: float = 1.0,
        pixels: float = 4.0,
        exposure: float = 0.1,
        white_balance: float = 0.03,
        drift_s: float = 2.0,
        blur: float = 0.006,
        repeats: float = 0.1,
        displacement: float = 0.02,
        passers_per_minute: float = 20.0,
        passer_reach: float = 0.12,
        joints: float = 0.0005,
        actions: float = 0.0005,
    ) -> None:
        _require_simulator(backend)
        require_positive(setting("noise.drift_s"), drift_s)
        self.backend, self.spec = backend, backend.spec
        self._camera_noise = CameraNoise(
            brightness=_amount("brightness", brightness, 10),
            pixels=_amount("pixels", pixels, 255),
            exposure=_amount("exposure", exposure, 1),
            white_balance=_amount("white_balance", white_balance, 1),
            drift_s=drift_s,
            blur=_amount("blur", blur, 0.1),
            repeats=_amount("repeats", repeats, 1),
            displacement=_amount("displacement", displacement, 0.5),
            passers_per_minute=_amount("passers_per_minute", passers_per_minute, 600),
            passer_reach=_amount("passer_reach", passer_reach, 1),
        )
        is_measured = [channel.name not in self.spec.unmeasured for channel in self.spec.state]
        self._joint_noise = _ChannelNoise(
            self.spec.state, _amount("joints", joints, 1) * np.array(is_measured)
        )
        self._action_noise = _ChannelNoise(self.spec.action, _amount("actions", actions, 1))
        # `evaluate` stores the attributes that a constructor names, and compares them on a resume.
        vars(self).update(asdict(self._camera_noise), joints=float(joints), actions=float(actions))
        self._begin(0)
        self._adopt_attributes()
        # A runtime protocol ignores `__getattr__`, and must find these exactly where the backend has them.
        own = {"shove": self._shove, "save": self._save, "restore": self._restore}
        for name in (*own, "picture", "landmarks"):
            if hasattr(backend, name):
                setattr(self, name, own.get(name) or getattr(backend, name))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "backend":  # Copying asks before there is a backend.
            raise AttributeError(name)
        return getattr(self.backend, name)

    def require_ready(self) -> None:
        self.backend.require_ready()

    def engage(self) -> None:
        self.backend.engage()

    def reset(self, seed: int) -> None:
        self.backend.reset(seed)
        self._begin(seed)
        self._adopt_attributes()

    def observe(self) -> Observation:
        return self._sense(self.backend.observe())

    def act(self, action: Array) -> None:
        if np.shape(action) == (len(self.spec.action),):  # Any other is the backend's to refuse.
            noisy = self._action_noise.add(action, stream(self._seed, 0, 1, self._tick))
            self._last_action = np.array(action), self._within_speed(action, noisy)
            action = self._last_action[1]
        self.backend.act(action)
        self._tick += 1
        self._earlier_frames, self._frames = self._frames, {}

    def counts(self) -> Mapping[str, int]:
        return self.backend.counts()

    def release(self) -> None:
        self.backend.release()

    def close(self) -> None:
        self.backend.close()

    def _adopt_attributes(self) -> None:
        """`Backend` has defaults for these, which would hide the backend's own from `__getattr__`."""
        for name in Backend.__annotations__:
            setattr(self, name, getattr(self.backend, name))

    def _begin(self, seed: int) -> None:
        cameras = names(self.spec.cameras)
        self._seed, self._tick = seed, 0
        self._webcams = {
            name: Webcam(self._camera_noise, seed, index, len(cameras)) for index, name in enumerate(cameras)
        }
        self._earlier_frames, self._frames, self._last_action = {}, {}, None
        self._saved: dict[bytes, tuple[Any, ...]] = {}
        """What a saved state of this episode needs besides its numbers."""

    def _sense(self, clean: Observation) -> Observation:
        tick, time_s = self._tick, self._tick * self.spec.period_s
        self._frames = {
            name: self._earlier_frames[name]
            if name in self._earlier_frames and webcam.repeats(tick)
            else _Frame(clean.images, name, partial(webcam.capture, tick=tick, time_s=time_s))
            for name, webcam in self._webcams.items()
            if name in clean.images
        }
        state = clean.state
        if np.shape(state) == (len(self.spec.state),):  # Any other is the loop's to refuse.
            state = self._joint_noise.add(state, stream(self._seed, 0, 0, tick))
        return replace(clean, state=state, images=_Images(self._frames))

    def _within_speed(self, asked: Array, noisy: Array) -> Array:
        """`noisy`, but no faster than the speed limit, or than `asked` is itself."""
        spec, (last_asked, last_sent) = self.spec, self._last_action or (asked, noisy)
        speeds = np.array([channel.max_speed or math.inf for channel in spec.action])
        is_increment = spec.increment_mask
        asked_step = asked - np.where(is_increment, 0, last_asked)
        longest = np.maximum(speeds * spec.period_s / spec.step_per_unit, np.abs(asked_step))
        origin = np.where(is_increment, 0, last_sent)
        return np.asarray(noisy.clip(origin - longest, origin + longest))

    def _shove(self) -> Observation:
        shown = self.backend.shove()  # type: ignore[attr-defined]
        self._earlier_frames = {}  # A repeated frame would hide the result.
        return self._sense(shown)

    def _save(self) -> Array:
        """The backend's state, followed by the seed and the tick, so that the noise is rewound with it."""
        state = np.append(self.backend.save(), [self._seed, self._tick])  # type: ignore[attr-defined]
        self._saved[state.tobytes()] = self._earlier_frames, self._frames, self._last_action
        return state

    def _restore(self, state: Array) -> None:
        self.backend.restore(state[:-2])  # type: ignore[attr-defined]
        if (seed := int(state[-2])) != self._seed:
            self._begin(seed)
        self._tick = int(state[-1])
        self._earlier_frames, self._frames, self._last_action = self._saved.get(
            state.tobytes(), ({}, {}, None)
        )


class _Frame:
    """One camera's image, rendered and spoilt when first read. Ticks that repeat it share this object."""

    def __init__(self, clean: Mapping[str, Image], camera: str, capture: Callable[[Image], Image]) -> None:
        self._clean, self._camera, self._capture = clean, camera, capture
        self._image: Image | None = None

    def read(self) -> Image:
        if self._image is None:
            self._image, self._clean = self._capture(self._clean[self._camera]), {}
        return self._image


class _Images(Mapping[str, Image]):
    def __init__(self, frames: Mapping[str, _Frame]) -> None:
        self._frames = frames

    def __getitem__(self, camera: str) -> Image:
        return self._frames[camera].read()

    def __contains__(self, camera: object) -> bool:
        return camera in self._frames

    def __iter__(self) -> Iterator[str]:
        return iter(self._frames)

    def __len__(self) -> int:
        return len(self._frames)


class _ChannelNoise:
    """Gaussian noise whose standard deviation is `share` of each channel's range."""

    def __init__(self, channels: Sequence[Channel], share: float | Array) -> None:
        self._low = np.array([-math.inf if channel.low is None else channel.low for channel in channels])
        self._high = np.array([math.inf if channel.high is None else channel.high for channel in channels])
        spans, by_unit = self._high - self._low, [_SPANS.get(channel.unit, 1.0) for channel in channels]
        self._deviation = share * np.where(spans < _UNBOUNDED, spans, by_unit)

    def add(self, values: Array, rng: np.random.Generator) -> Array:
        """No value is taken out of its range, nor further out than it was."""
        noisy = values + self._deviation * rng.standard_normal(len(values))
        return np.asarray(noisy.clip(np.minimum(self._low, values), np.maximum(self._high, values)))


def _amount(key: str, value: object, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= most:
        raise ConfigError(f"{setting(f'noise.{key}')} must be a number from 0 to {most:g}, not {value!r}.")
    return float(value)


def _require_simulator(backend: Backend) -> None:
    if not isinstance(backend, Backend):
        raise ConfigError(f"NoisyBackend wraps a backend that is already built, not {backend!r}.")
    remedy = for_caller("Use it without NoisyBackend.", "Leave out noise=.")
    if not backend.simulated:
        raise ConfigError(f"Noise is for simulators, and '{backend.spec.name}' is a physical arm. {remedy}")
    if isinstance(backend, DatasetBackend):
        raise ConfigError(f"Noise is for simulators, and a dataset is shown as it was recorded. {remedy}")
