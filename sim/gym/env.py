"""A task as a Gymnasium environment."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from policyloop.robot.control.limits import Limiter
from policyloop.robot.errors import unknown_name
from policyloop.robot.spec import Array, RobotSpec
from policyloop.sim.backend import SimBackend
from policyloop.sim.disturbances import Disturbance
from policyloop.sim.tasks import Task
from policyloop.sim.world import RATE_HZ, bounds

Readings = dict[str, Any]
_RENDER_SIZE = (480, 360)


class TaskEnv(gymnasium.Env[Readings, Array]):
    """A seed gives the scene that `policyloop eval` has for it, and actions pass the same safety stage.

    The reward is the task's own if it has one. Otherwise it is 1 on success, and 0 before.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": RATE_HZ}  # noqa: RUF012

    def __init__(
        self,
        task: Task,
        disturbance: Disturbance | None = None,
        cameras: Sequence[str] | None = None,
        image_size: Sequence[int] = (96, 96),
        render_mode: str | None = None,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise unknown_name("render_mode", render_mode, ["rgb_array"])
        self.render_mode = render_mode
        self.backend = SimBackend(task, disturbance, cameras, image_size)
        robot = self.backend.spec
        self.metadata = {**self.metadata, "policyloop": _description(robot, task.instruction)}
        self._limiter = Limiter(robot)
        low, high = bounds(robot.action)
        self.action_space = spaces.Box(low, high, dtype=np.float64)
        low, high = bounds(robot.state)
        slack = (high - low) / 2  # MuJoCo's limits are soft, so a joint can be pushed past them.
        entries: Readings = {"agent_pos": spaces.Box(low - slack, high + slack, dtype=np.float64)}
        if robot.cameras:
            entries["pixels"] = spaces.Dict(
                [
                    (each.name, spaces.Box(0, 255, (each.height, each.width, 3), np.uint8))
                    for each in robot.cameras
                ]
            )
        self.observation_space = spaces.Dict(entries)

    def reset(self, *, seed: int | None = None, options: Readings | None = None) -> tuple[Readings, Readings]:
        super().reset(seed=seed)
        self.backend.reset(int(self.np_random.integers(2**53)) if seed is None else seed)
        self._limiter.start(self.backend.observe().state.tolist())
        readings, *_, info = self._observe()
        return readings, info

    def step(self, action: Array) -> tuple[Readings, float, bool, bool, Readings]:
        if np.shape(action) != self.action_space.shape:
            raise ValueError(f"An action has the shape {self.action_space.shape}, not {np.shape(action)}.")
        self.backend.act(self._limiter.limit(np.asarray(action, np.float64)))
        return self._observe()

    def render(self) -> Any:
        return self.render_mode and self.backend.picture(self.backend.observe(), *_RENDER_SIZE)

    def close(self) -> None:
        self.backend.close()

    def _observe(self) -> tuple[Readings, float, bool, bool, Readings]:
        seen = self.backend.observe()
        readings = {"agent_pos": seen.state, **({"pixels": dict(seen.images)} if seen.images else {})}
        success = seen.success is True
        reward = float(success) if seen.reward is None else seen.reward
        return readings, reward, seen.success is not None, False, {"is_success": success}


def _description(robot: RobotSpec, instruction: str) -> dict[str, Any]:
    """What `backend=gym` would otherwise have to be told."""
    channels = {
        channel.name: {
            "unit": channel.unit,
            "measured": f"agent_pos_{index}",
            "max_speed": channel.max_speed,
            "max_acceleration": channel.max_acceleration,
        }
        for index, channel in enumerate(robot.action)
    }
    return {"action_kind": robot.action_kind.value, "channels": channels, "instruction": instruction}
