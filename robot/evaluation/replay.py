"""Showing a monitor a recorded episode, tick by tick, as the controller would have."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from omegaconf import DictConfig

from policyloop.robot.backend import Observation
from policyloop.robot.config.compose import compose, is_given
from policyloop.robot.config.targets import importable_name
from policyloop.robot.control.monitors import Finding, Monitor, Scene, Verdict
from policyloop.robot.control.monitors.supervisor import Supervisor
from policyloop.robot.control.monitors.surprise import checked
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.control.spaces.channels import no_increment
from policyloop.robot.data.columns import ACTION, STATE, SUCCESS
from policyloop.robot.data.layout import UNKNOWN_UNIT
from policyloop.robot.data.playback import DatasetBackend
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.results import is_decided
from policyloop.robot.spec import Array, Image, RobotSpec, names

if TYPE_CHECKING:
    from policyloop.robot.data.reader import Dataset

log = logging.getLogger(__name__)
Edit = Callable[[int, Mapping[str, Image]], Mapping[str, Image]]
"""From a tick and its recorded images to the images that the monitor is shown."""
_MOST_KEPT_BYTES = 2**30
_UNUSED_KEYS = (
    "disturbance",
    "noise",
    "mapping",
    "action_space",
    "corrector",
    "latency_ms",
    "teleop",
    "subscribers",
)


class Recording:
    """One episode of a dataset, up to `max_ticks`. `success` is None where its outcome is not known."""

    def __init__(
        self, backend: DatasetBackend, index: int, success: bool | None, max_ticks: int | None
    ) -> None:
        self._backend, self.spec, self.index = backend, backend.spec, index
        length = backend.dataset.episodes[index].length
        self.ticks = min(length, max_ticks or length)
        self._columns = backend.dataset.columns(index)
        self._actions = self._columns[ACTION].astype(np.float64)
        self._kept: list[Observation] | None = None
        driven = self._trace("intervention", False).astype(bool)
        is_demonstration = not (~driven & (self._trace("trace.chunk", 0) >= 0)).any()
        self.watched: Array = ~driven | is_demonstration
        """Which ticks a monitor sees. It misses a takeover, but a demonstration is no takeover."""
        self.success = success if self.watched.all() else False
        """A policy that needed a takeover has failed."""
        disturbed = self._trace("trace.disturbed", False).astype(int)
        self.disturbances: list[int] = np.flatnonzero(np.diff(disturbed, prepend=0) > 0).tolist()
        """The first tick of each."""

    def keep_frames(self) -> None:
        """Decode the episode once for all its replays, unless that would take too much memory."""
        size = sum(3 * camera.height * camera.width for camera in self.spec.cameras)
        size += sum(int(np.prod(each.shape)) * np.dtype(each.dtype).itemsize for each in self.spec.sensors)
        if size * self.ticks <= _MOST_KEPT_BYTES:
            self._kept = list(self._decode())

    def images(self, tick: int) -> Mapping[str, Image]:
        return next(islice(self._observations(), tick, None)).images

    def replay(self, monitor: Monitor, edit: Edit | None = None) -> Iterator[tuple[Scene, Finding]]:
        """What `monitor` finds at each tick that it sees. The recording goes on whatever it says."""
        ages, stalled = self._trace("trace.observation_age", -1), self._trace("trace.stalled", False)
        was_interrupted = False
        monitor.reset()
        for tick, observation in enumerate(self._observations()):
            if not self.watched[tick]:
                was_interrupted = True
                continue
            if was_interrupted:
                monitor.resume()
            if edit is not None:
                observation = replace(observation, images=edit(tick, observation.images))
            executed = self._actions[tick - 1].copy() if tick else self._standing_still()
            upcoming = self._actions[tick : tick if stalled[tick] else None]
            scene = Scene(tick, observation, executed, upcoming, int(ages[tick - 1]) + 1 if tick else 0)
            finding = monitor.check(scene)
            was_interrupted = finding.verdict is Verdict.STOP  # As if the operator gave the go-ahead at once.
            surprise = checked(finding.surprise, names(self.spec.cameras), type(monitor).__name__)
            yield scene, replace(finding, surprise=surprise)

    def _observations(self) -> Iterable[Observation]:
        return self._decode() if self._kept is None else self._kept

    def _decode(self) -> Iterator[Observation]:
        self._backend.reset(self.index)
        for tick in range(self.ticks):
            yield replace(self._backend.observe(), capture_ns=round(tick * 1e9 / self.spec.rate_hz))
            self._backend.act(self._actions[tick])

    def _trace(self, key: str, default: int) -> Array:
        return (
            self._columns[key].ravel()[: self.ticks] if key in self._columns else np.full(self.ticks, default)
        )

    def _standing_still(self) -> Array:
        """The first action stands in for a position that the robot does not measure."""
        state = self._columns[STATE][0] if self.spec.state else ()
        measured = dict(zip(names(self.spec.state), state, strict=True))
        first = zip(names(self.spec.action), self._actions[0], strict=True)
        positions = [measured.get(name, action) for name, action in first]
        return np.where(self.spec.increment_mask, no_increment(self.spec), positions)


def plays_recording(config: DictConfig) -> bool:
    """Whether the backend is a dataset. It is not built to find out, since it might be an arm."""
    target = str((config.backend or {}).get("_target_"))
    return importable_name(target) == f"{DatasetBackend.__module__}.{DatasetBackend.__name__}"


def warn_of_unused_keys(config: DictConfig) -> None:
    """For a monitor alone, which is shown the recording and nothing else."""
    given = [key for key in _UNUSED_KEYS if key in config and is_given(config, key)]
    defaults = compose("eval", []) if given else {}
    if unused := [key for key in given if config[key] != defaults[key]]:
        log.warning(
            f"The monitor is shown the episodes as recorded, so these do nothing: {', '.join(unused)}."
        )


def choose_episodes(dataset: "Dataset", first: int, count: int | None) -> range:
    if first >= len(dataset):
        raise ConfigError(f"seed={first} is the first episode, and there are {len(dataset)}.")
    return range(len(dataset))[first:][:count]


def recordings(backend: DatasetBackend, episodes: range, max_ticks: int | None) -> Iterator[Recording]:
    outcomes = [_outcome(backend.dataset, index) for index in range(len(backend.dataset))]
    if False in outcomes and True not in outcomes:
        # Many datasets have a column for success that nobody filled in.
        log.info("No episode of this recording is marked as a success, so none is taken for a failure.")
        outcomes = [None] * len(outcomes)
    return (Recording(backend, index, outcomes[index], max_ticks) for index in episodes)


def attached(monitor: object, robot: RobotSpec) -> Monitor:
    """`monitor` as the controller would hold it."""
    if not isinstance(monitor, Monitor):
        raise ConfigError(f"monitor must be a Monitor, not {monitor!r}.")
    if monitor.recovers and not isinstance(monitor, Supervisor):
        monitor = Supervisor(monitor=monitor)
    try:
        monitor.attach(robot)
    except ConfigError as error:
        if f"'{UNKNOWN_UNIT}'" not in str(error):
            raise
        raise ConfigError(
            f"{error} For a recording without units, give backend.units.joints and backend.units.gripper "
            "as `train` was given them, or leave them out of both."
        ) from None
    return monitor


def _outcome(dataset: "Dataset", index: int) -> bool | None:
    result = dataset.episodes[index].result or {}
    if "stop_reason" in result:
        try:
            episode = msgspec.convert({"seed": 0} | result, EpisodeResult)
        except msgspec.ValidationError as error:
            raise ConfigError(
                f"The result of episode {index} of {dataset.root} is unreadable: {error}."
            ) from None
        return episode.success if episode.success or is_decided(episode) else None
    if result.get("success") is not None:
        return bool(result["success"])
    return bool(dataset.columns(index)[SUCCESS].any()) if SUCCESS in dataset.info.features else None
