"""A dataset's recorded actions, played as a policy."""

import hashlib
import logging
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from robot.data.columns import ACTION
from robot.data.foreign import UNKNOWN_UNIT
from robot.data.reader import Dataset
from robot.errors import ConfigError
from robot.policy import AdaptivePolicy, Request
from robot.spec import Array, PolicySpec, RobotSpec, names

log = logging.getLogger(__name__)

_CHUNK_S = 2.0


class ReplayPolicy(AdaptivePolicy):
    """Plays frame t at tick t, and then stands still. Units that the dataset lacks are the mapping's."""

    name = "replay"

    def __init__(self, path: Path, episode: int | None = None) -> None:
        dataset = Dataset(path)
        if not len(dataset) or not 0 <= (episode or 0) < len(dataset):
            raise ConfigError(
                f"{path} has {len(dataset)} episodes, so policy.episode={episode} is none of them."
            )
        chosen = dataset.episodes if episode is None else [dataset.episodes[episode]]
        self._recorded = dataset.spec
        self._actions = [dataset.columns(each.index)[ACTION] for each in chosen]
        self._by_seed = {each.result.get("seed"): at for at, each in enumerate(chosen) if each.result}
        self._guesses = episode is None
        self._warned: set[int] = set()
        self._fingerprint = hashlib.sha256(np.concatenate(self._actions).tobytes()).hexdigest()[:12]

    def declare(self, robot: RobotSpec) -> PolicySpec:
        recorded, action = self._recorded, self._recorded.action
        if action[0].unit == UNKNOWN_UNIT:
            units = {channel.name: channel.unit for channel in robot.action}
            action = tuple(replace(channel, unit=units.get(channel.name, channel.unit)) for channel in action)
            if names(action) == [f"joint_{index}" for index in range(len(robot.action))]:
                action = robot.action  # The dataset names no joints, so the mapping's order is all there is.
            recorded = replace(recorded, action_kind=robot.action_kind)
        return PolicySpec.for_robot(
            replace(recorded, state=(), action=action, cameras=()),
            name=self.name,
            chunk_rows=max(1, round(_CHUNK_S * recorded.rate_hz)),
            fingerprint=self._fingerprint,
        )

    def plan(self, request: Request) -> Array:
        actions = self._actions[self._episode(request.seed, request.tick)]
        still = np.where(self.spec.arm_mask & self.spec.action_kind.is_incremental, 0.0, actions[-1])
        ticks = np.minimum(request.tick + np.arange(self.spec.chunk_rows), len(actions))
        return np.asarray(np.vstack([actions, still])[ticks])

    def _episode(self, seed: int, tick: int) -> int:
        if seed in self._by_seed:
            return self._by_seed[seed]
        episode = seed % len(self._actions)
        if self._guesses and tick and seed not in self._warned:  # Warm-up asks for tick 0 of seed 0.
            self._warned.add(seed)
            log.warning(f"No episode was recorded with seed {seed}, so episode {episode} is replayed.")
        return episode
