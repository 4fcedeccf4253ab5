"""Twins: a serial port that speaks an arm's servo protocol, with physics behind it.

Nothing here shares packet code with the drivers, so that each is a check on the other.
"""

from policyloop.sim.twin.twin import Twin

__all__ = ["Twin"]
