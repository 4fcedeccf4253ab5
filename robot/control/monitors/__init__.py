"""Monitors: each tick, they judge whether the chunk in execution still fits the scene."""

from policyloop.robot.control.monitors.base import Caution, Finding, Guidance, Monitor, Scene, Verdict

__all__ = ["Caution", "Finding", "Guidance", "Monitor", "Scene", "Verdict"]
