"""Action spaces: how a policy's actions become the commands that a backend takes."""

from policyloop.robot.control.spaces.base import ActionSpace

__all__ = ["ActionSpace"]
