"""A dataset laid out for training: small columns in memory, resized frames in a cache on disk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.progress import Progress

from policies.training.settings import Settings
from robot.data.reader import Dataset
from robot.errors import ConfigError, unknown_name
from robot.images import fit
from robot.spec import Array, Camera, names


@dataclass(frozen=True)
class Corpus:
    """Episodes end to end. Every array has one entry a frame, and indices refer to those entries."""

    states: Array
    actions: Array
    images: Array
    """(frame, camera, height, width, 3), mapped from disk."""
    episode: Array
    first: Array
    """The index of the episode's first frame."""
    last: Array
    calm_since: Array
    """The latest disturbance up to here, or else the first frame. Nothing before it predicts this frame."""
    good_until: Array
    """Where the run of imitable actions from this frame on ends. It is the frame itself if there is none."""
    held_out: Array
    """Whether the frame is kept for validation. Episodes stay whole, since neighbouring frames are alike."""
    cameras: tuple[Camera, ...]
    """At the size at which they were recorded."""

    def imitable(self) -> tuple[Array, Array]:
        """The training and the validation frames whose action is worth imitating."""
        good = self.good_until > np.arange(len(self.actions))
        return np.flatnonzero(good & ~self.held_out), np.flatnonzero(good & self.held_out)


def choose_cameras(dataset: Dataset, wanted: Sequence[str] | None, image_size: int) -> tuple[Camera, ...]:
    offered = names(dataset.spec.cameras)
    for name in wanted or ():
        if name not in offered:
            raise unknown_name("camera", name, offered)
    if not offered:
        raise ConfigError("The dataset has no cameras, and these models learn from images.")
    return tuple(Camera(name, image_size, image_size) for name in wanted or offered)


def good_episodes(dataset: Dataset) -> dict[int, dict[str, Array]]:
    """The columns of the episodes that succeeded, or of all of them if none was marked a success."""
    tables = {episode.index: dataset.columns(episode.index) for episode in dataset.episodes if episode.length}
    return {index: t for index, t in tables.items() if np.any(t.get("next.success", False))} or tables


def held_out_count(episodes: int, fraction: float) -> int:
    return max(0, min(max(round(fraction * episodes), 1), episodes - 1))


def load_corpus(
    dataset: Dataset, cameras: Sequence[Camera], settings: Settings, cache: Path, progress: Progress
) -> Corpus:
    tables = good_episodes(dataset)
    held_out = _hold_out(len(tables), settings)
    lengths = [len(table["action"]) for table in tables.values()]
    starts = np.cumsum([0, *lengths[:-1]])

    def joined(column: Callable[[dict[str, Array]], Array], offset: bool = False) -> Array:
        parts = (column(table) for table in tables.values())
        return np.concatenate(
            [part + start if offset else part for part, start in zip(parts, starts, strict=True)]
        )

    corpus = Corpus(
        cameras=tuple(camera for camera in dataset.spec.cameras if camera.name in names(cameras)),
        states=joined(lambda table: table["observation.state"]).astype(np.float32).reshape(sum(lengths), -1),
        actions=joined(lambda table: table["action"]).astype(np.float32).reshape(sum(lengths), -1),
        images=_cache_frames(dataset, list(tables), sum(lengths), cameras, cache, progress),
        episode=np.repeat(list(tables), lengths),
        first=np.repeat(starts, lengths),
        last=np.repeat(starts + lengths - 1, lengths),
        calm_since=joined(calm_since, offset=True),
        good_until=joined(good_until, offset=True),
        held_out=np.repeat(held_out, lengths),
    )
    broken = ~(np.isfinite(corpus.states).all(1) & np.isfinite(corpus.actions).all(1))
    if broken.any():
        raise ConfigError(
            f"Episode {corpus.episode[broken][0]} holds a state or an action that is not finite."
        )
    return corpus


def _hold_out(episodes: int, settings: Settings) -> Array:
    if episodes < 2:
        raise ConfigError(
            f"Training needs 2 or more good episodes, one to validate on. There are {episodes}."
        )
    count = held_out_count(episodes, settings.validation_fraction)
    return np.asarray(np.random.default_rng(settings.seed).permutation(episodes) < count)


def calm_since(table: dict[str, Array]) -> Array:
    ticks = np.arange(len(table["action"]))
    return np.maximum.accumulate(np.where(table.get("trace.disturbed", False), ticks, 0))


def good_until(table: dict[str, Array]) -> Array:
    """An action is not worth imitating if it is a stall, or was planned before a disturbance."""
    ticks = np.arange(len(table["action"]))
    bad = (ticks - table.get("trace.observation_age", 0) < calm_since(table)) | table.get(
        "trace.stalled", False
    )
    breaks = np.append(np.flatnonzero(bad | table.get("trace.disturbed", False)), len(ticks))
    return np.where(bad, ticks, breaks[np.searchsorted(breaks, ticks, side="right")])


def _cache_frames(
    dataset: Dataset,
    episodes: list[int],
    frames: int,
    cameras: Sequence[Camera],
    cache: Path,
    progress: Progress,
) -> Array:
    shape = (frames, len(cameras), cameras[0].height, cameras[0].width, 3)
    with cache.open("wb") as file:
        for episode in progress.track(episodes, description="decode"):
            streams = [dataset.frames(episode, camera.name) for camera in cameras]
            for images in zip(*streams, strict=True):
                file.write(np.stack(list(map(fit, images, cameras))).data)
    return np.memmap(cache, np.uint8, "r", shape=shape)
