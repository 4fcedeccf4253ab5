"""A Gymnasium environment behind the same interface as an arm."""

import logging
import runpy
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from policyloop.robot.backend import SEED_IGNORED, Backend, Observation
from policyloop.robot.errors import BackendFault, ConfigError, PolicyLoopError, setting, unknown_name
from policyloop.robot.spec import Array, Camera, Image, RobotSpec
from policyloop.sim.gym.observations import RENDER, ObservationReader, as_rgb, instruction_in
from policyloop.sim.gym.spaces import Channels

log = logging.getLogger(__name__)

_SUCCESS_KEYS = ("is_success", "success")
_TERMINATED = "terminated"
_SEED_PROBES = 3
"""Resets with one seed. Two could draw the same of a few scenes by chance."""

Env = gymnasium.Env[Any, Any]


class GymBackend(Backend):
    """One tick is one `step`. configs/backend/gym.yaml explains the arguments."""

    simulated = True
    _outcome: bool | None
    _reward: float | None

    def __init__(
        self,
        id: str,
        options: Mapping[str, Any] | None = None,
        rate_hz: float | None = None,
        state: Sequence[str] | None = None,
        cameras: Sequence[str] | None = None,
        action_kind: str | None = None,
        channels: Mapping[str, Any] | None = None,
        success: str | None = None,
        success_at_end: bool = False,
        sensors: Sequence[str] | Mapping[str, Any] | None = None,
        append_targets: bool | None = None,
    ) -> None:
        self._id, self._success, self._success_at_end = id, success, success_at_end
        self._may_warn = True
        drawn = (
            {"render_mode": "rgb_array"} if isinstance(cameras, list | tuple) and RENDER in cameras else {}
        )
        env, self.max_ticks = _make(id, {**drawn, **(options or {})})
        self._env, self._cleanup = env, ExitStack()
        self.world = getattr(env, "unwrapped", env)
        """For MuJoCo's viewer, if it has a `model` and its `data`."""
        with ExitStack() as cleanup, self._reporting(ConfigError):
            cleanup.callback(env.close)
            own = env.metadata.get("policyloop", {})
            self.instruction = own.get("instruction", "")
            self._reader = ObservationReader(env.observation_space, state, cameras, sensors)
            declared, kind = channels or own.get("channels", {}), action_kind or own.get("action_kind")
            self._channels = Channels(env.action_space, self._reader.names, declared, kind)
            if not self._obeys_seed():
                self.details = SEED_IGNORED
                log.warning(
                    f"'{id}' ignores its seed: resets with one seed gave different observations. Runs do not "
                    "repeat, and paired comparisons are void. Draw its scenes from self.np_random."
                )
            self.spec = RobotSpec(
                name=id.rpartition(":")[2],
                rate_hz=_rate_hz(env) if rate_hz is None else rate_hz,
                state=self._channels.state,
                action=self._channels.action,
                action_kind=self._channels.kind,
                cameras=tuple(Camera(name, *self._images[name].shape[:2]) for name in self._reader.cameras),
                sensors=self._reader.sensors,
                unmeasured=() if append_targets else self._channels.unmeasured,
            )
            if self.spec.unmeasured:
                log.info(
                    f"Nothing measures {', '.join(self.spec.unmeasured)}. Their last targets are recorded, "
                    f"and {setting('backend.append_targets', True)} appends them to the policy's state too."
                )
            self._cleanup = cleanup.pop_all()

    def reset(self, seed: int) -> None:
        with self._reporting(BackendFault):
            self._start(seed)

    def observe(self) -> Observation:
        return Observation(
            self._state,
            self._images,
            time.monotonic_ns(),
            self._outcome,
            privileged=self._privileged,
            sensors=self._sensors,
            reward=self._reward,
            terminated=self._terminated,
            truncated=self._truncated,
            instruction=self._narrated,
        )

    def act(self, action: Array) -> None:
        if np.shape(action) != (len(self.spec.action),) or not np.isfinite(action).all():
            raise BackendFault(f"'{self._id}' takes {len(self.spec.action)} finite numbers, not {action}.")
        if self._outcome is not None:
            return  # The loop brakes after an episode, and a finished environment may not be stepped.
        with self._reporting(BackendFault):
            observation, reward, terminated, truncated, info = self._env.step(self._channels.to_env(action))
            self._ticks += 1
            self._read(observation, info, action)
            # An environment with several objectives gives a reward for each.
            self._reward = None if reward is None else float(np.sum(np.asarray(reward)))
            self._terminated, self._truncated = bool(terminated), bool(truncated)
            self._outcome = self._outcome_of(self._terminated, self._truncated, info)

    def close(self) -> None:
        self._cleanup.close()

    def _start(self, seed: int) -> None:
        observation, info = self._env.reset(seed=seed)
        self._read(observation, info, self._channels.middle)
        self._ticks = 0
        self._outcome = self._reward = None
        self._terminated = self._truncated = False

    def _obeys_seed(self) -> bool:
        """It is judged by first observations, without `info`, which may hold counters and times."""
        starts = []
        for _ in range(_SEED_PROBES):
            self._start(0)
            vectors = (value for name, value in self._privileged.items() if not name.startswith("info."))
            starts.append([*vectors, *self._sensors.values(), *self._images.values()])
        return all(all(map(_is_alike, starts[0], other)) for other in starts[1:])

    def _read(self, observation: Any, info: Mapping[str, Any], last_action: Array) -> None:
        self._sensors, self._narrated = self._reader.readings(observation), instruction_in(observation)
        self._privileged = self._reader.privileged(observation, info or {})
        self._state = self._channels.to_state(self._reader.state(observation), last_action)
        self._images = self._reader.images(observation)
        if RENDER in self._reader.cameras and RENDER not in self._images:
            self._images[RENDER] = self._render()

    def _render(self) -> Image:
        if not isinstance(pixels := self._env.render(), np.ndarray):
            raise ConfigError(
                f"'{self._id}' draws no image. Take {RENDER} out of {setting('backend.cameras')}."
            )
        return as_rgb(pixels)

    def _outcome_of(self, terminated: bool, truncated: bool, info: Mapping[str, Any]) -> bool | None:
        ended = terminated or truncated
        is_last = ended or (self.max_ticks is not None and self._ticks >= self.max_ticks)
        keys = _SUCCESS_KEYS if self._success is None else (self._success,)
        flags = [terminated] if self._success == _TERMINATED else [info[key] for key in keys if key in info]
        if is_last and not flags and self._may_warn:
            self._may_warn = False
            missing = unknown_name("key of info", keys[0], [*map(str, info), _TERMINATED])
            key = setting("backend.success")
            log.warning(f"The episode did not say whether it succeeded. Set {key}. {missing}")
        if flags and flags[0] and (is_last or not self._success_at_end):
            return True
        return False if ended else None

    @contextmanager
    def _reporting(self, kind: type[PolicyLoopError]) -> Iterator[None]:
        try:
            yield
        except kind:
            raise
        except Exception as error:
            raise kind(f"'{self._id}' failed with {type(error).__name__}: {error}") from error


def _is_alike(first: Array, second: Array) -> bool:
    """A solver's warm start changes last digits, and a GPU may round a pixel either way."""
    tolerance = 2 if first.dtype == np.uint8 else 1e-5
    return np.allclose(first.astype(float), second.astype(float), atol=tolerance, equal_nan=True)


def _rate_hz(env: Env) -> float:
    """MuJoCo environments round `render_fps`, so their `dt` comes first."""
    period_s = getattr(env.unwrapped, "dt", None) if hasattr(env.unwrapped, "model") else None
    rate_hz = round(1 / period_s, 6) if period_s else env.metadata.get("render_fps")
    if not rate_hz:
        raise ConfigError(
            f"The environment has no render_fps. Give its steps a second as {setting('backend.rate_hz')}."
        )
    return float(rate_hz)


def _make(name: str, options: Mapping[str, Any]) -> tuple[Env, int | None]:
    """The environment and its time limit. The loop keeps that limit, so that `max_ticks` can change it."""
    source, _, registered = name.rpartition(":")
    options = dict(options)
    limit = options.pop("max_episode_steps", None)
    try:
        _register(source, registered)
        env = gymnasium.make(registered, max_episode_steps=-1, disable_env_checker=True, **options)
    except gymnasium.error.UnregisteredEnv as error:
        raise ConfigError(
            f"{error} If a package or a file of yours registers it, write "
            f"{setting('backend.id', 'PACKAGE:' + registered)} or "
            f"{setting('backend.id', 'my_file.py:' + registered)}."
        ) from error
    except ModuleNotFoundError as error:
        raise ConfigError(f"'{name}' needs the module {error.name}, which is not installed.") from error
    except Exception as error:  # An environment may refuse its options with any exception.
        raise ConfigError(f"Cannot make '{name}': {type(error).__name__}: {error}") from error
    assert env.spec is not None
    return env, limit or gymnasium.spec(env.spec.id).max_episode_steps


def _register(source: str, registered: str) -> None:
    namespace, slash, _ = registered.partition("/")
    if source.endswith(".py"):
        runpy.run_path(str(Path(source).expanduser()))
    elif source:
        import_module(source)
    elif slash and registered not in gymnasium.registry and namespace.isidentifier() and find_spec(namespace):
        import_module(namespace)  # Such as gym_aloha/AlohaInsertion-v0.
