"""The user's account of how a policy sees the robot: names, order, units and images."""

from policyloop.robot.control.mapping.mapping import Mapping, View

__all__ = ["Mapping", "View"]
