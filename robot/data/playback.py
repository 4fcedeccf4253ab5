"""A dataset behind the backend interface: it shows what was recorded, whatever it is sent."""

import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from policyloop.robot.backend import Backend, Observation
from policyloop.robot.data.columns import ACTION, REWARD, STATE
from policyloop.robot.data.features import ColumnChoice
from policyloop.robot.data.kinds import with_action_kind
from policyloop.robot.data.layout import with_units
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Array, names


class DatasetBackend(Backend):
    """The seed is the number of the episode. `units` may declare the `joints` and the `gripper`.

    `columns` is as for `Dataset`. `action_kind` is for a dataset that does not state its own.
    """

    simulated = True
    gives_tasks = True
    """Whether each observation has its frame's task. Turn it off to try another instruction."""

    def __init__(
        self,
        path: Path,
        units: Mapping[str, str | None] | None = None,
        columns: ColumnChoice | None = None,
        action_kind: str | None = None,
    ) -> None:
        from policyloop.robot.data.reader import (
            Dataset,
        )  # Only now, since PyArrow and PyAV would slow every start.

        self.dataset = Dataset(path, columns)
        if not len(self.dataset):
            raise ConfigError(f"The dataset in {path} has no episodes.")
        spec = with_action_kind(self.dataset.spec, action_kind, self.dataset.is_ours)
        self.spec = with_units(spec, **(units or {}))
        self.reset(0)

    def reset(self, seed: int) -> None:
        episode = self.dataset.episodes[seed % len(self.dataset)]
        columns = self.dataset.columns(episode.index)
        self.instruction = episode.instruction
        self.recorded_actions: Array = columns[ACTION]
        self.recorded_states: Array = columns.get(STATE, np.zeros((episode.length, 0)))
        self._videos = {name: self.dataset.frames(episode.index, name) for name in names(self.spec.cameras)}
        self._streams = {
            name: self.dataset.readings(episode.index, name) for name in names(self.spec.sensors)
        }
        self._tasks = self.dataset.tasks(episode.index)
        self._rewards = columns[REWARD].ravel() if REWARD in columns else None
        self._tick, self._acted = -1, 0
        self._advance()

    def observe(self) -> Observation:
        state = self.recorded_states[self._tick].astype(np.float64)
        # A row holds the reward of its own action, which the next observation reports.
        reward = self._rewards[self._acted - 1] if self._rewards is not None and self._acted else np.nan
        return Observation(
            state,
            self._images,
            time.monotonic_ns(),
            sensors=self._sensors,
            reward=None if np.isnan(reward) else float(reward),
            instruction=self._tasks[self._tick] if self.gives_tasks else None,
        )

    def act(self, action: Array) -> None:
        self._acted = self._tick + 1
        if self._tick + 1 < len(self.recorded_actions):
            self._advance()

    def _advance(self) -> None:
        self._tick += 1
        self._images = {name: next(frames) for name, frames in self._videos.items()}
        self._sensors = {name: next(readings) for name, readings in self._streams.items()}
