"""Robots with the SO-101's joints, their tool worked out by MuJoCo alone, and an expert in any space."""

from itertools import pairwise

import mujoco
import numpy as np
from msgspec.structs import replace

from policyloop import Policy, PolicySpec
from policyloop.sim.expert import ExpertPolicy
from policyloop.sim.tasks.pick_place import PickPlace
from policyloop.sim.world import MODELS, World

SO101 = World(PickPlace().scene).spec
READY = np.array([0.1, -0.2, 0.3, 1.0, -1.4, 0.5])
_MODEL = mujoco.MjModel.from_xml_path(str(MODELS / "so101.xml"))
_DATA = mujoco.MjData(_MODEL)


def tool(joints):
    """Its position and its axes."""
    _DATA.qpos[:5] = joints[:5]
    mujoco.mj_kinematics(_MODEL, _DATA)
    site = _DATA.site("gripperframe")
    return site.xpos.copy(), site.xmat.reshape(3, 3).copy()


def with_channels(channels, **changes):
    return replace(SO101, state=tuple(channels), action=tuple(channels), **changes)


PAIR = with_channels(
    [replace(c, name=f"{side}_{c.name}") for side in ("left", "right") for c in SO101.action], name="pair"
)


class SpeakingExpert(Policy):
    """The pick_place expert, with its joint targets written as the actions of `space`."""

    def __init__(self, space, rows=16):
        self._space, self._expert, self._world = (
            space,
            ExpertPolicy(PickPlace(), rows),
            World(PickPlace().scene),
        )
        self.spec = PolicySpec.for_robot(
            space.attach(SO101), name="speaking", chunk_rows=rows, privileged=True
        )

    def plan(self, request):
        self._world.restore(request.privileged["physics"])
        commands = [self._world.data.ctrl.copy(), *self._expert.plan(request)]
        return np.array([self._space.to_action(now, before) for before, now in pairwise(commands)])
