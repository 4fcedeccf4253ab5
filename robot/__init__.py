"""policyloop's public API. Everything a program may rely on is exported here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from robot.backend import Backend, Observation
from robot.control.monitors import Finding, Monitor, Scene, Verdict
from robot.control.result import EpisodeResult
from robot.control.safety import SafetySettings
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

if TYPE_CHECKING:
    from robot.api import run_episode
    from robot.control.monitors.latent import LatentMonitor
    from robot.data.reader import Dataset
    from robot.transport.client import PolicyClient
    from robot.transport.server import PolicyServer

# Imported on first use, since OpenCV, ZeroMQ and PyAV would slow every `--help`.
_HEAVY = {
    "Dataset": "robot.data.reader",
    "LatentMonitor": "robot.control.monitors.latent",
    "PolicyClient": "robot.transport.client",
    "PolicyServer": "robot.transport.server",
    "run_episode": "robot.api",
}

__all__ = [
    "ActionKind",
    "AdaptivePolicy",
    "Backend",
    "BackendFault",
    "Camera",
    "Channel",
    "ConfigError",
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
    if name not in _HEAVY:
        raise AttributeError(f"module 'robot' has no attribute '{name}'")
    return getattr(import_module(_HEAVY[name]), name)
