"""A dataset's recorded actions, replayed as a policy."""

import hashlib
import logging
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from policyloop.robot.data.columns import ACTION, STATE
from policyloop.robot.data.features import ColumnChoice
from policyloop.robot.data.kinds import with_action_kind
from policyloop.robot.data.layout import UNKNOWN_UNIT
from policyloop.robot.data.reader import Dataset
from policyloop.robot.errors import ConfigError, setting
from policyloop.robot.policy import AdaptivePolicy, Request
from policyloop.robot.spec import ActionKind, Array, Channel, PolicySpec, RobotSpec, names
from policyloop.robot.starts import typical_start

log = logging.getLogger(__name__)

_CHUNK_S = 2.0


class ReplayPolicy(AdaptivePolicy):
    """Executes frame t at tick t, then stands still. Units that the dataset lacks are the mapping's.

    It reads no joints, and declares them only to say where the recording began.
    """

    name = "replay"

    def __init__(
        self,
        path: Path,
        episode: int | None = None,
        columns: ColumnChoice | None = None,
        action_kind: str | None = None,
    ) -> None:
        dataset = Dataset(path, columns)
        if not len(dataset) or not 0 <= (episode or 0) < len(dataset):
            raise ConfigError(
                f"{path} has {len(dataset)} episodes, so {setting('policy.episode', episode)} is not one."
            )
        chosen = dataset.episodes if episode is None else [dataset.episodes[episode]]
        self._recorded = with_action_kind(dataset.spec, action_kind, dataset.is_ours)
        self._is_kind_declared = action_kind is not None
        self._actions, starts = [], []
        for each in chosen:
            rows = dataset.columns(each.index)
            self._actions.append(rows[ACTION])
            if self._recorded.state and each.length:
                starts.append(rows[STATE][0].ravel())
        self._start = _start_by_name(path, self._recorded, starts)
        self._by_seed = {each.result.get("seed"): at for at, each in enumerate(chosen) if each.result}
        self._guesses = episode is None
        self._warned: set[int] = set()
        self._fingerprint = hashlib.sha256(np.concatenate(self._actions).tobytes()).hexdigest()[:12]

    def declare(self, robot: RobotSpec) -> PolicySpec:
        recorded, action = self._recorded, self._recorded.action
        if action[0].unit == UNKNOWN_UNIT:
            action = tuple(_as_on(robot, channel) for channel in action)
            if names(action) == [f"joint_{index}" for index in range(len(robot.action))]:
                action = robot.action  # The dataset names no joints, so the mapping's order is all there is.
            # The robot's kinds fill in only what neither the dataset nor the user has said.
            action = tuple(
                replace(channel, action_kind=own.action_kind)
                if own.action_kind or self._is_kind_declared
                else channel
                for channel, own in zip(action, recorded.action, strict=True)
            )
            if not self._is_kind_declared:
                recorded = replace(recorded, action_kind=robot.action_kind)
        start = self._start_on(robot)
        return PolicySpec.for_robot(
            replace(recorded, state=tuple(start), action=action, cameras=(), sensors=()),
            name=self.name,
            chunk_rows=max(1, round(_CHUNK_S * recorded.rate_hz)),
            fingerprint=self._fingerprint,
            start_state=tuple(start.values()),
        )

    def plan(self, request: Request) -> Array:
        actions = self._actions[self._episode(request.seed, request.tick)]
        still = np.where(self.spec.increment_mask, 0.0, actions[-1])
        ticks = np.minimum(request.tick + np.arange(self.spec.chunk_rows), len(actions))
        return np.asarray(np.vstack([actions, still])[ticks])

    def _start_on(self, robot: RobotSpec) -> dict[Channel, float]:
        """The recorded start of each channel that this robot has too."""
        recorded, offered = self._recorded, {channel.name: channel for channel in robot.state}
        renamed = {}
        unnamed = [f"joint_{index}" for index in range(len(robot.action))]
        # Without names, only a state that mirrors position targets can be taken for the same joints.
        if names(recorded.state) == names(recorded.action) == unnamed:
            positions = robot.action_kind is ActionKind.JOINT_POSITION
            mirrored = zip(unnamed, names(robot.action), robot.increment_mask, strict=True)
            renamed = {old: new for old, new, is_increment in mirrored if positions and not is_increment}
        start = {}
        for channel in recorded.state:
            name = renamed.get(channel.name, channel.name) if channel.unit == UNKNOWN_UNIT else channel.name
            if name in offered and channel.name in self._start:
                known = offered[name] if channel.unit == UNKNOWN_UNIT else channel
                start[known] = self._start[channel.name]
        return start

    def _episode(self, seed: int, tick: int) -> int:
        if seed in self._by_seed:
            return self._by_seed[seed]
        episode = seed % len(self._actions)
        if self._guesses and tick and seed not in self._warned:  # Warm-up asks for tick 0 of seed 0.
            self._warned.add(seed)
            log.warning(f"No episode was recorded with seed {seed}, so episode {episode} is replayed.")
        return episode


def _as_on(robot: RobotSpec, recorded: Channel) -> Channel:
    """A foreign dataset's channel, with the robot's unit and, unless its name tells, the robot's kind."""
    offered = {channel.name: channel for channel in robot.action}
    found = offered.get(recorded.name) or offered.get(recorded.name.removesuffix(".vel"))
    if found is None:
        return recorded
    return replace(
        recorded, name=found.name, unit=found.unit, action_kind=recorded.action_kind or found.action_kind
    )


def _start_by_name(path: Path, recorded: RobotSpec, starts: list[Array]) -> dict[str, float]:
    """The first frame of one episode, or the most typical one of several."""
    finite = np.array([start for start in starts if np.isfinite(start).all()])
    if not len(finite):
        if starts:
            log.warning(f"The first state in {path} is not finite, so the replay has no start pose.")
        return {}
    return dict(zip(names(recorded.state), typical_start(finite, np.ptp(finite, axis=0)), strict=True))
