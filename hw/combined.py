"""Two or more arms as one backend."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np

from policyloop.hw.arm import Arm
from policyloop.hw.sensors import Sensors
from policyloop.robot.backend import Backend, Observation
from policyloop.robot.errors import BackendFault, ConfigError, for_caller, setting
from policyloop.robot.spec import ActionKind, Array, Channel, RobotSpec

log = logging.getLogger(__name__)

T = TypeVar("T")
_END_EFFECTOR_KINDS = {ActionKind.EE_POSE, ActionKind.EE_DELTA}


class Combined(Arm):
    """Each arm's channels, cameras and sensors take its name as a prefix. `cameras` are shared ones."""

    def __init__(self, arms: Mapping[str, Backend], cameras: Mapping[str, Any] | None = None) -> None:
        if not isinstance(arms, Mapping) or len(arms) < 2:
            raise ConfigError(
                f"{setting('backend.arms')} must name two or more arms, such as left and right."
            )
        self._arms = dict(arms)
        with ExitStack() as opened:
            for arm in arms.values():
                if isinstance(arm, Backend):
                    opened.callback(arm.close)
            first = _require_alike(arms)
            kind = _main_kind(arms)
            details = self._prefixed(lambda arm: arm.details)
            super().__init__(Sensors(cameras, None, first.rate_hz), details)
            opened.callback(self.sensors.close)
            self.spec = RobotSpec(
                name="+".join(arm.spec.name for arm in arms.values()),
                rate_hz=first.rate_hz,
                action_kind=kind,
                state=self._joined("state"),
                action=self._actions(kind),
                cameras=(*self.sensors.cameras, *self._joined("cameras")),
                sensors=(*self.sensors.depths, *self._joined("sensors")),
            )
            opened.pop_all()
        self.unattended = all(arm.unattended for arm in arms.values())
        self.instruction = _sentences(arm.instruction for arm in arms.values())
        self._instructions: dict[str, str] = {}
        self.max_ticks = max((arm.max_ticks for arm in arms.values() if arm.max_ticks), default=None)
        self.start_pose = self._prefixed(lambda arm: arm.start_pose)
        self.starts_as_trained = all(arm.starts_as_trained for arm in arms.values())
        if not self.starts_as_trained and any(arm.starts_as_trained for arm in arms.values()):
            log.warning(
                "One arm has start_pose=null, so no arm goes to the policy's start. Give the others a "
                "start_pose if they should move."
            )
        if any(arm.raised_pose for arm in arms.values()):
            self.raised_pose = self._prefixed(_raised_pose)
        if all(arm.park_pose for arm in arms.values()):  # Or the one without would be released in mid-air.
            self.park_pose = self._prefixed(lambda arm: arm.park_pose)

    def require_ready(self) -> None:
        for name, arm in self._arms.items():
            try:
                arm.require_ready()
            except ConfigError as error:
                raise ConfigError(f"Arm '{name}': {error}") from error

    def engage(self) -> None:
        for name, arm in self._arms.items():
            with _naming(name):
                arm.engage()

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self._instructions = {}
        for name, arm in self._arms.items():
            with _naming(name):
                arm.reset(seed)

    def observe(self) -> Observation:
        parts = {}
        for name, arm in self._arms.items():
            with _naming(name):
                parts[name] = arm.observe()
        state = np.concatenate([part.state for part in parts.values()])
        newest = [part.state if part.newest_state is None else part.newest_state for part in parts.values()]
        # The joints have a time of their own, so that one arm's stale camera does not make them seem old.
        state_ns = min(part.capture_ns if part.state_ns is None else part.state_ns for part in parts.values())
        shared = self.sensors.observe(state, state_ns)
        outcomes = [part.success for part in parts.values()]
        success = False if False in outcomes else (all(outcomes) or None)
        rewards = [part.reward for part in parts.values() if part.reward is not None]
        self._instructions |= {name: p.instruction for name, p in parts.items() if p.instruction is not None}
        tasks = (self._instructions.get(name, arm.instruction) for name, arm in self._arms.items())
        return replace(
            shared,
            images={**shared.images, **_flatten({name: part.images for name, part in parts.items()})},
            image_ns={**shared.image_ns, **_flatten({name: part.image_ns for name, part in parts.items()})},
            capture_ns=min(part.capture_ns for part in (shared, *parts.values())),
            newest_state=np.concatenate(newest),
            success=success,
            sensors={**shared.sensors, **_flatten({name: part.sensors for name, part in parts.items()})},
            reward=sum(rewards) if rewards else None,
            # An arm that has succeeded waits for the others.
            terminated=any(part.terminated and (success or not part.success) for part in parts.values()),
            truncated=any(part.truncated for part in parts.values()),
            instruction=_sentences(tasks) if self._instructions else None,
        )

    def act(self, action: Array) -> None:
        _call_all({name: partial(arm.act, share) for name, arm, share in self._shares(action)})

    def send_waypoint(self, action: Array, due_ns: int) -> None:
        _call_all(
            {name: partial(arm.send_waypoint, part, due_ns) for name, arm, part in self._shares(action)}
        )

    def counts(self) -> Mapping[str, int]:
        return {**super().counts(), **self._prefixed(lambda arm: arm.counts())}

    def release(self) -> None:
        _call_all({name: arm.release for name, arm in self._arms.items()})

    def close(self) -> None:
        try:
            _call_all({name: arm.close for name, arm in self._arms.items()})
        finally:
            super().close()

    def _shares(self, action: Array) -> Iterator[tuple[str, Backend, Array]]:
        ends = np.cumsum([len(arm.spec.action) for arm in self._arms.values()])
        return zip(self._arms, self._arms.values(), np.split(action, ends[:-1]), strict=True)

    def _prefixed(self, read: Callable[[Backend], Mapping[str, T]]) -> dict[str, T]:
        return _flatten({name: read(arm) for name, arm in self._arms.items()})

    def _actions(self, kind: ActionKind) -> tuple[Channel, ...]:
        """The channels of an arm whose kind is not the whole robot's state their own."""
        kinds = [arm.spec.action_kind for arm in self._arms.values() for _ in arm.spec.action]
        return tuple(
            channel
            if own is kind or channel.is_gripper or channel.action_kind
            else msgspec.structs.replace(channel, action_kind=own)
            for channel, own in zip(self._joined("action"), kinds, strict=True)
        )

    def _joined(self, field: str) -> tuple[Any, ...]:
        return tuple(
            msgspec.structs.replace(item, name=f"{name}_{item.name}")
            for name, arm in self._arms.items()
            for item in getattr(arm.spec, field)
        )


def _require_alike(arms: Mapping[str, Backend]) -> RobotSpec:
    for name, arm in arms.items():
        if not isinstance(arm, Backend) or arm.simulated:
            how = for_caller("", ", with its _target_ and keys")
            raise ConfigError(f"{setting(f'backend.arms.{name}')} must be a physical backend{how}.")
    if len({arm.spec.rate_hz for arm in arms.values()}) > 1:
        listed = ", ".join(f"{name} has {arm.spec.rate_hz}" for name, arm in arms.items())
        raise ConfigError(f"All arms need the same rate_hz, but {listed}.")
    return next(iter(arms.values())).spec


def _main_kind(arms: Mapping[str, Backend]) -> ActionKind:
    """A single channel can state any kind but an end effector's, so that must be the whole robot's."""
    kinds = [arm.spec.action_kind for arm in arms.values()]
    if set(kinds) >= _END_EFFECTOR_KINDS:
        listed = ", ".join(f"{name} has {arm.spec.action_kind}" for name, arm in arms.items())
        raise ConfigError(f"Arms that take end-effector actions need the same action_kind, but {listed}.")
    return min(kinds, key=lambda kind: (kind not in _END_EFFECTOR_KINDS, kind.is_incremental))


def _sentences(texts: Iterable[str]) -> str:
    return " ".join(filter(None, dict.fromkeys(texts))).strip()


def _raised_pose(arm: Backend) -> Mapping[str, float]:
    """An arm without one passes through its start pose as it would alone, and keeps its grip."""
    grippers = {channel.name for channel in arm.spec.action if channel.is_gripper}
    return arm.raised_pose or {name: at for name, at in arm.start_pose.items() if name not in grippers}


def _flatten(by_arm: Mapping[str, Mapping[str, T]]) -> dict[str, T]:
    return {f"{arm}_{key}": value for arm, items in by_arm.items() for key, value in items.items()}


@contextmanager
def _naming(arm: str) -> Iterator[None]:
    try:
        yield
    except BackendFault as fault:
        raise BackendFault(f"Arm '{arm}': {fault}") from fault


def _call_all(calls: Mapping[str, Callable[[], None]]) -> None:
    """Make every call, whatever the others raise, and then report all their faults."""
    faults: list[BackendFault] = []

    def attempt(arm: str) -> None:
        try:
            with _naming(arm):
                calls[arm]()
        except BackendFault as fault:
            faults.append(fault)

    with ExitStack() as pending:  # It carries on after any other exception too, Ctrl-C included.
        for arm in reversed(list(calls)):
            pending.callback(attempt, arm)
    if faults:
        raise BackendFault(" ".join(map(str, faults))) from faults[0]
