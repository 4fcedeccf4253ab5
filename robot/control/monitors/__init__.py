"""Monitors: each tick, they judge whether the plan still holds."""

from robot.control.monitors.base import Finding, Monitor, Scene, Verdict

__all__ = ["Finding", "Monitor", "Scene", "Verdict"]
