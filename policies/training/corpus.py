"""Datasets laid out for training, and which of their actions are worth imitating.

Small columns are held in memory, and resized frames in a cache on disk.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.progress import Progress

from policyloop.policies.training.settings import Settings
from policyloop.robot.data.reader import Dataset
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.images import fit
from policyloop.robot.spec import Array, Camera, RobotSpec, names

Table = dict[str, Array]
"""An episode's columns."""


@dataclass(frozen=True)
class Corpus:
    """Episodes end to end. Every array has one entry a frame, and indices refer to those entries."""

    states: Array
    actions: Array
    images: Array
    """(frame, camera, height, width, 3), mapped from disk."""
    dataset: Array
    """Which of the datasets the frame is from."""
    episode: Array
    first: Array
    """The index of the episode's first frame."""
    last: Array
    calm_since: Array
    """The latest disturbance up to here, or else the first frame. Nothing before it predicts this frame."""
    good_until: Array
    """Where the run of imitable actions from this frame on ends. It is the frame itself if there is none."""
    repeats: Array
    """How many times as often as usual the frame is drawn for imitation."""
    held_out: Array
    """Whether the frame is kept for validation. Episodes stay whole, since neighbouring frames are alike."""
    cameras: tuple[Camera, ...]
    """At the size at which they were recorded."""
    is_virtual: bool = False
    """Whether all of it was recorded on the virtual clock, where every frame comes on time."""

    def imitable(self) -> tuple[Array, Array]:
        """The training and the validation frames whose action is worth imitating."""
        good = self.good_until > np.arange(len(self.actions))
        training = np.flatnonzero(good & ~self.held_out)
        return training.repeat(self.repeats[training]), np.flatnonzero(good & self.held_out)


def choose_cameras(robot: RobotSpec, wanted: Sequence[str] | None, image_size: int) -> tuple[Camera, ...]:
    offered = names(robot.cameras)
    for name in wanted or ():
        if name not in offered:
            raise unknown_name("camera", name, offered)
    return tuple(Camera(name, image_size, image_size) for name in (offered if wanted is None else wanted))


class Demonstration(NamedTuple):
    dataset: Dataset
    number: int
    table: Table

    @property
    def is_virtual(self) -> bool:
        result = next(each.result for each in self.dataset.episodes if each.index == self.number)
        return (result or {}).get("rate_hz", "unknown") is None

    @property
    def succeeded(self) -> bool | None:
        """None if its dataset does not say."""
        return bool(np.any(self.table["next.success"])) if "next.success" in self.table else None


def good_episodes(datasets: Sequence[Dataset]) -> list[Demonstration]:
    """The episodes that succeeded. Of a dataset that does not say, or a lone one without a success, all."""
    found = []
    for dataset in datasets:
        episodes = [
            Demonstration(dataset, e.index, dataset.columns(e.index)) for e in dataset.episodes if e.length
        ]
        successes = [episode for episode in episodes if episode.succeeded]
        # Beside other datasets, one without a success is a failed evaluation, and must not be imitated.
        marked = len(datasets) > 1 and any(episode.succeeded is not None for episode in episodes)
        found += successes if successes or marked else episodes
    if len(found) < 2:
        raise ConfigError(
            f"Training needs 2 or more good episodes, one to validate on. There are {len(found)}."
        )
    return found


def held_out_count(episodes: int, fraction: float) -> int:
    return max(0, min(max(round(fraction * episodes), 1), episodes - 1))


def load_corpus(
    episodes: Sequence[Demonstration],
    cameras: Sequence[Camera],
    settings: Settings,
    cache: Path,
    progress: Progress,
) -> Corpus:
    held_out = _hold_out(len(episodes), settings)
    for dataset, number, table in episodes:
        if not (np.isfinite(table["observation.state"]).all() and np.isfinite(table["action"]).all()):
            raise ConfigError(
                f"Episode {number} of {dataset.root} holds a state or an action that is not finite."
            )
    lengths = [len(episode.table["action"]) for episode in episodes]
    starts = np.cumsum([0, *lengths[:-1]])

    def joined(column: Callable[[Table], Array], offset: bool = False) -> Array:
        parts = (column(episode.table) for episode in episodes)
        return np.concatenate(
            [part + start if offset else part for part, start in zip(parts, starts, strict=True)]
        )

    return Corpus(
        cameras=tuple(camera for camera in episodes[0].dataset.spec.cameras if camera.name in names(cameras)),
        states=joined(lambda table: table["observation.state"]).astype(np.float32).reshape(sum(lengths), -1),
        actions=joined(lambda table: table["action"]).astype(np.float32).reshape(sum(lengths), -1),
        images=_cache_frames(episodes, sum(lengths), cameras, cache, progress),
        dataset=np.unique([str(each.dataset.root) for each in episodes], return_inverse=True)[1].repeat(
            lengths
        ),
        episode=np.repeat(np.arange(len(episodes)), lengths),
        first=np.repeat(starts, lengths),
        last=np.repeat(starts + lengths - 1, lengths),
        calm_since=joined(calm_since, offset=True),
        good_until=joined(good_until, offset=True),
        repeats=np.where(joined(corrections), settings.intervention_weight, 1),
        held_out=np.repeat(held_out, lengths),
        is_virtual=all(each.is_virtual for each in episodes),
    )


def _hold_out(episodes: int, settings: Settings) -> Array:
    count = held_out_count(episodes, settings.validation_fraction)
    return np.asarray(np.random.default_rng(settings.seed).permutation(episodes) < count)


def _cache_frames(
    episodes: Sequence[Demonstration], frames: int, cameras: Sequence[Camera], cache: Path, progress: Progress
) -> Array:
    if not cameras:
        return np.zeros((frames, 0, 0, 0, 3), np.uint8)
    shape = (frames, len(cameras), cameras[0].height, cameras[0].width, 3)
    with cache.open("wb") as file:
        for dataset, number, _ in progress.track(episodes, description="decode"):
            streams = [dataset.frames(number, camera.name) for camera in cameras]
            for images in zip(*streams, strict=True):
                file.write(np.stack(list(map(fit, images, cameras))).data)
    return np.memmap(cache, np.uint8, "r", shape=shape)


def calm_since(table: Table) -> Array:
    ticks = np.arange(len(table["action"]))
    return np.maximum.accumulate(np.where(_flag(table, "trace.disturbed"), ticks, 0))


def corrections(table: Table) -> Array:
    """The frames at which a teleoperator had taken the arm from a policy. Plain teleoperation has none."""
    teleoperated = _flag(table, "intervention")
    return np.asarray(teleoperated & np.any(~teleoperated & ~_flag(table, "trace.stalled")))


def good_until(table: Table) -> Array:
    """An action is no example if it is a stall, was predicted before a disturbance, or led to a takeover.

    Leaving the last kind out follows HG-DAgger (Kelly et al., arXiv 1810.02890).
    """
    ticks, teleoperated = np.arange(len(table["action"])), _flag(table, "intervention")
    outdated = ticks - table.get("trace.observation_age", 0) < calm_since(table)
    corrected_later = ~teleoperated & (ticks < ticks[teleoperated].max(initial=0))
    bad = outdated | _flag(table, "trace.stalled") | corrected_later
    breaks = np.append(np.flatnonzero(bad | _flag(table, "trace.disturbed")), len(ticks))
    return np.where(bad, ticks, breaks[np.searchsorted(breaks, ticks, side="right")])


def _flag(table: Table, key: str) -> Array:
    return np.broadcast_to(np.asarray(table.get(key, False), bool).ravel(), len(table["action"]))
