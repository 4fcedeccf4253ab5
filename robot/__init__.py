"""policyloop's public API. Everything a program may rely on is exported here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from robot.api import run_episode
    from robot.backend import Backend, Observation
    from robot.control.controller import Controller
    from robot.control.monitors import Finding, Monitor, Scene, Verdict
    from robot.control.monitors.latent import LatentMonitor
    from robot.control.result import EpisodeResult
    from robot.control.safety import SafetySettings
    from robot.data.reader import Dataset
    from robot.errors import (
        BackendFault,
        ConfigError,
        Fault,
        LinkFault,
        PolicyFault,
        PolicyLoopError,
        RecordingFault,
        StopReason,
    )
    from robot.policy import AdaptivePolicy, Frame, Policy, Request
    from robot.spec import ActionKind, Camera, Channel, PolicySpec, RobotSpec
    from robot.step import Step
    from robot.transport.client import PolicyClient
    from robot.transport.server import PolicyServer

# Imported on first use. Even NumPy would slow every `--help`, and Ctrl-C meanwhile would give a traceback.
_HOMES = {
    "robot.api": "run_episode",
    "robot.backend": "Backend Observation",
    "robot.control.controller": "Controller",
    "robot.control.monitors": "Finding Monitor Scene Verdict",
    "robot.control.monitors.latent": "LatentMonitor",
    "robot.control.result": "EpisodeResult",
    "robot.control.safety": "SafetySettings",
    "robot.data.reader": "Dataset",
    "robot.errors": "BackendFault ConfigError Fault LinkFault PolicyFault PolicyLoopError RecordingFault "
    "StopReason",
    "robot.policy": "AdaptivePolicy Frame Policy Request",
    "robot.spec": "ActionKind Camera Channel PolicySpec RobotSpec",
    "robot.step": "Step",
    "robot.transport.client": "PolicyClient",
    "robot.transport.server": "PolicyServer",
}

__all__ = [
    "ActionKind",
    "AdaptivePolicy",
    "Backend",
    "BackendFault",
    "Camera",
    "Channel",
    "ConfigError",
    "Controller",
    "Dataset",
    "EpisodeResult",
    "Fault",
    "Finding",
    "Frame",
    "LatentMonitor",
    "LinkFault",
    "Monitor",
    "Observation",
    "Policy",
    "PolicyClient",
    "PolicyFault",
    "PolicyLoopError",
    "PolicyServer",
    "PolicySpec",
    "RecordingFault",
    "Request",
    "RobotSpec",
    "SafetySettings",
    "Scene",
    "Step",
    "StopReason",
    "Verdict",
    "run_episode",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'robot' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
