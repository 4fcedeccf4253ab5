"""The scene's cube, and how the gripper stands to it. Lengths are in metres."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np

from policyloop.robot.spec import Array
from policyloop.sim.world import World

SIZE = 0.025
REST_HEIGHT = SIZE / 2
_FINGERS = ("gripper", "moving_jaw")
_WIDEST_PINCH = 0.06


@dataclass(frozen=True)
class Region:
    """A rectangle on the table, by its (x, y) corners."""

    low: tuple[float, float]
    high: tuple[float, float]

    def __contains__(self, point: Array) -> bool:
        return bool(self.low[0] <= point[0] <= self.high[0] and self.low[1] <= point[1] <= self.high[1])

    def sample(self, rng: np.random.Generator) -> Array:
        return rng.uniform(self.low, self.high)

    def widened(self, margin: float) -> "Region":
        (x0, y0), (x1, y1) = self.low, self.high
        return Region((x0 - margin, y0 - margin), (x1 + margin, y1 + margin))


class Cube:
    """A live view: its properties follow the world."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._joint = world.data.joint("cube")
        self._geom = world.model.geom("cube").id
        self._fingers = {world.model.body(name).id for name in _FINGERS}
        self._fixed_tip = world.data.site("gripperframe").xpos
        self._moving_tip = world.data.site("jaw_tip").xpos

    @property
    def position(self) -> Array:
        return np.array(self._joint.qpos[:3])

    @property
    def velocity(self) -> Array:
        return np.array(self._joint.qvel[:3])

    @property
    def speed(self) -> float:
        return math.hypot(*self._joint.qvel[:3])

    @property
    def jaw_gap(self) -> float:
        return math.dist(self._fixed_tip, self._moving_tip)

    @property
    def pinch_point(self) -> Array:
        """Midway between the fingertips. It stops following a jaw that swings wide open."""
        share = 0.5 * min(1.0, _WIDEST_PINCH / max(self.jaw_gap, 1e-6))
        return np.asarray(self._fixed_tip + share * (self._moving_tip - self._fixed_tip))

    @property
    def pinch_distance(self) -> float:
        return math.dist(self.pinch_point, self.position)

    @property
    def fingers_touching(self) -> int:
        pairs = self._world.data.contact.geom.tolist()
        geoms = [geom for pair in pairs if self._geom in pair for geom in pair]
        return len(self._fingers.intersection(self._world.model.geom_bodyid[geoms].tolist()))

    @property
    def is_held(self) -> bool:
        """Both fingers touch it, from either side."""
        return self.jaw_gap > 0.8 * SIZE and self.pinch_distance < SIZE and self.fingers_touching == 2

    @property
    def is_graspable(self) -> bool:
        """Whether it is a true cube, and not a block of another shape that is there to be pushed."""
        return bool(np.allclose(self._world.model.geom_size[self._geom], SIZE / 2))

    def place(self, xy: Array, yaw: float | None = None) -> None:
        """Set it down at rest, turned by `yaw` or else as it is."""
        if yaw is None:
            yaw = 2 * math.atan2(self._joint.qpos[6], self._joint.qpos[3])
        self._joint.qpos = [*xy, REST_HEIGHT, math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)]
        self._joint.qvel = 0
        self._world.refresh()

    def place_if_clear(self, xy: Array, clearance: float) -> bool:
        """Set it down at `xy`, unless the gripper would be within `clearance` of it there."""
        before = self._world.save()
        self.place(xy)
        if self.is_clear(clearance):
            return True
        self._world.restore(before)
        return False

    def slide_if_clear(self, step: Array, clearance: float) -> bool:
        """Move it over the table by `step`, on top of its own motion, unless the gripper is in the way."""
        before = self._world.save()
        self._joint.qpos[:2] += step
        self._world.refresh()
        if self.is_clear(clearance):
            return True
        self._world.restore(before)
        return False

    def slide_out_of_grip(self) -> bool:
        """Lower it to just under the fingertips, to fall from there, unless the table is in the way."""
        before = self._world.save()
        while self.position[2] > REST_HEIGHT + 0.003:
            self._joint.qpos[2] -= 0.001
            self._world.refresh()
            if self.is_clear(0.001):
                return True
        self._world.restore(before)
        return False

    def is_clear(self, clearance: float) -> bool:
        """Whether every part of the gripper is at least `clearance` away."""
        model, data = self._world.model, self._world.data
        parts = np.flatnonzero(np.isin(model.geom_bodyid, list(self._fingers)))
        return all(
            mujoco.mj_geomDistance(model, data, part, self._geom, 2 * clearance, None) >= clearance
            for part in parts
        )
