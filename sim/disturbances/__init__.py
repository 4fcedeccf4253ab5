"""Things that happen to the scene and that no plan could foresee."""

from sim.disturbances.base import Disturbance, Script
from sim.disturbances.bump import Bump
from sim.disturbances.cover import Cover
from sim.disturbances.mixed import Mixed
from sim.disturbances.moves import Drill, Shove, Slip

__all__ = ["Bump", "Cover", "Disturbance", "Drill", "Mixed", "Script", "Shove", "Slip"]
