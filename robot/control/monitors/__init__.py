"""Monitors: each tick, they judge whether the plan still holds."""

from policyloop.robot.control.monitors.base import Caution, Finding, Guidance, Monitor, Scene, Verdict

__all__ = ["Caution", "Finding", "Guidance", "Monitor", "Scene", "Verdict"]
