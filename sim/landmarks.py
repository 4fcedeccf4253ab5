"""A scene as numbers in metres, so that the distance between two scenes means something."""

import math

import mujoco
import numpy as np

from policyloop.robot.spec import Array
from policyloop.sim.world import World


def landmarks(world: World) -> Array:
    """Where each site and each loose object is. An object's small turn counts as its corner's travel."""
    model, data = world.model, world.data
    parts = [data.site_xpos.ravel()]
    for body in model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]:
        radius = model.geom_rbound[model.geom_bodyid == body].max(initial=0.0)
        parts += [data.xpos[body], data.xmat[body] * radius / math.sqrt(2)]
    return np.concatenate(parts)
