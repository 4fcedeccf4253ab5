"""A leader arm: a limp copy of the follower, which the operator moves by hand."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import compress
from typing import Any

import numpy as np

from policyloop.hw.servos import torque
from policyloop.hw.servos.bus import Unplugged
from policyloop.hw.servos.description import describe
from policyloop.hw.servos.servos import Servos
from policyloop.robot.backend import Observation
from policyloop.robot.control.teleoperator import Teleoperator
from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.spec import ActionKind, Array, RobotSpec, names

_OFFSET_DECAY = 0.5
"""The offset shrinks by this share of the leader's motion. Below 1, the follower never goes the other way."""
_DEAD_BAND = 0.005
"""Motion within this band is the encoder's jitter, and leaves the offset as it is."""


class LeaderArm(Teleoperator):
    """Each of the follower's joints copies the leader's joint of the same name. A base stands still."""

    def __init__(
        self,
        arm: str,
        port: str,
        calibration: str | None = None,
        id: str | None = None,
        *,
        joints: Mapping[str, Any] | None = None,
        reply_timeout_ms: float = 8.0,
        fault_after_ticks: int = 15,
    ) -> None:
        limits = {"reply_timeout_ms": reply_timeout_ms, "fault_after_ticks": fault_after_ticks}
        self._servos = Servos(describe(arm, joints=joints), port, calibration, id, **limits)
        self._driven: Array = np.zeros(0, bool)
        self._order: list[int] = []
        self._measured: list[int] = []
        self._offset: Array | None = None
        self._anchor: Array = np.zeros(0)

    def attach(self, robot: RobotSpec) -> None:
        own = [(channel.name, channel.unit) for channel in self._servos.scale.channels]
        self._driven = ~robot.increment_mask
        joints = list(compress(robot.action, self._driven))
        # LeRobot's LeKiwi puts "arm_" before each joint's name.
        wanted = [
            (c.name if (c.name, c.unit) in own else c.name.removeprefix("arm_"), c.unit) for c in joints
        ]
        if robot.action_kind is not ActionKind.JOINT_POSITION or not set(wanted) <= set(own):
            taken = [(channel.name, channel.unit) for channel in robot.action]
            raise ConfigError(
                f"The leader '{self._servos.arm.name}' gives the joint positions {_listed(own)}, but "
                f"'{robot.name}' takes {robot.action_kind} for {_listed(taken)}."
            )
        self._order = [own.index(channel) for channel in wanted]
        self._measured = [names(robot.state).index(name) for name in names(joints)]

    def take(self, command: Array) -> None:
        with self._as_leader():
            # Not sooner: a check changes no torque, and with swapped ports this would drop the follower.
            if any(self._servos.bus.get("torque").values()):
                torque.release(self._servos.bus)
            self._servos.reader.refresh()
        self._anchor = self._servos.pose[self._order]
        self._offset = command[self._driven] - self._anchor

    def steer(self, observation: Observation) -> Array:
        if self._offset is None:
            newest = observation.state if observation.newest_state is None else observation.newest_state
            self.take(self._with_still_base(newest[self._measured]))
        assert self._offset is not None
        with self._as_leader():
            self._servos.reader.poll()
        pose = self._servos.pose[self._order]
        anchor = np.clip(self._anchor, pose - _DEAD_BAND, pose + _DEAD_BAND)
        decay = _OFFSET_DECAY * np.abs(anchor - self._anchor)
        self._anchor, self._offset = anchor, self._offset - np.clip(self._offset, -decay, decay)
        return self._with_still_base(pose + self._offset)

    def close(self) -> None:
        self._servos.bus.port.close()

    def _with_still_base(self, pose: Array) -> Array:
        command = np.zeros(len(self._driven))
        command[self._driven] = pose
        return command

    @contextmanager
    def _as_leader(self) -> Iterator[None]:
        try:
            yield
        except Unplugged as fault:
            port = self._servos.bus.port.path
            raise BackendFault(f"The leader on {port} is unplugged. Check its USB cable.") from fault
        except BackendFault as fault:
            raise BackendFault(f"The leader failed: {fault}") from fault


def _listed(channels: list[tuple[str, str]]) -> str:
    return ", ".join(f"{name} ({unit})" for name, unit in channels)
