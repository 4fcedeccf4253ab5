"""Things that happen to the scene and that no plan could foresee."""

from policyloop.sim.disturbances.base import Disturbance, Script
from policyloop.sim.disturbances.bump import Bump
from policyloop.sim.disturbances.cover import Cover
from policyloop.sim.disturbances.mixed import Mixed
from policyloop.sim.disturbances.moves import Drill, Shove, Slip

__all__ = ["Bump", "Cover", "Disturbance", "Drill", "Mixed", "Script", "Shove", "Slip"]
