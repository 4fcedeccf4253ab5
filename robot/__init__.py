"""policyloop's public API. Everything a program may rely on is exported here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from policyloop.robot.api import run_episode
    from policyloop.robot.backend import Backend, Observation
    from policyloop.robot.config.compose import load_config
    from policyloop.robot.control.controller import Controller
    from policyloop.robot.control.corrector import ResidualCorrector
    from policyloop.robot.control.mapping import Mapping
    from policyloop.robot.control.monitors import Finding, Monitor, Scene, Verdict
    from policyloop.robot.control.monitors.latent import LatentMonitor
    from policyloop.robot.control.motion import MotionSettings
    from policyloop.robot.control.result import EpisodeResult
    from policyloop.robot.control.safety import SafetySettings
    from policyloop.robot.control.workspace import Workspace
    from policyloop.robot.data.reader import Dataset
    from policyloop.robot.errors import (
        BackendFault,
        ConfigError,
        Fault,
        LinkFault,
        PolicyFault,
        PolicyLoopError,
        RecordingFault,
        StopReason,
    )
    from policyloop.robot.evaluation.api import compare, evaluate, tune
    from policyloop.robot.evaluation.comparison import Comparison
    from policyloop.robot.evaluation.results import Results
    from policyloop.robot.evaluation.tuning.outcome import Tuning
    from policyloop.robot.loading import load_corrector, load_monitor, load_policy
    from policyloop.robot.policy import AdaptivePolicy, Frame, Policy, Request
    from policyloop.robot.serving import serve
    from policyloop.robot.spec import ActionKind, Camera, Channel, PolicySpec, RobotSpec, Sensor
    from policyloop.robot.step import Step
    from policyloop.robot.subscriber import Subscriber
    from policyloop.robot.transport.client import PolicyClient
    from policyloop.robot.transport.process import PolicyProcess
    from policyloop.robot.transport.server import PolicyServer

# Imported on first use. Even NumPy would slow every `--help`, and Ctrl-C meanwhile would give a traceback.
_HOMES = {
    "api": "run_episode",
    "backend": "Backend Observation",
    "config.compose": "load_config",
    "control.controller": "Controller",
    "control.corrector": "ResidualCorrector",
    "control.mapping": "Mapping",
    "control.monitors": "Finding Monitor Scene Verdict",
    "control.monitors.latent": "LatentMonitor",
    "control.motion": "MotionSettings",
    "control.result": "EpisodeResult",
    "control.safety": "SafetySettings",
    "control.workspace": "Workspace",
    "data.reader": "Dataset",
    "errors": "BackendFault ConfigError Fault LinkFault PolicyFault PolicyLoopError RecordingFault "
    "StopReason",
    "evaluation.api": "compare evaluate tune",
    "evaluation.comparison": "Comparison",
    "evaluation.results": "Results",
    "evaluation.tuning.outcome": "Tuning",
    "loading": "load_corrector load_monitor load_policy",
    "policy": "AdaptivePolicy Frame Policy Request",
    "serving": "serve",
    "spec": "ActionKind Camera Channel PolicySpec RobotSpec Sensor",
    "step": "Step",
    "subscriber": "Subscriber",
    "transport.client": "PolicyClient",
    "transport.process": "PolicyProcess",
    "transport.server": "PolicyServer",
}

__all__ = [
    "ActionKind",
    "AdaptivePolicy",
    "Backend",
    "BackendFault",
    "Camera",
    "Channel",
    "Comparison",
    "ConfigError",
    "Controller",
    "Dataset",
    "EpisodeResult",
    "Fault",
    "Finding",
    "Frame",
    "LatentMonitor",
    "LinkFault",
    "Mapping",
    "Monitor",
    "MotionSettings",
    "Observation",
    "Policy",
    "PolicyClient",
    "PolicyFault",
    "PolicyLoopError",
    "PolicyProcess",
    "PolicyServer",
    "PolicySpec",
    "RecordingFault",
    "Request",
    "ResidualCorrector",
    "Results",
    "RobotSpec",
    "SafetySettings",
    "Scene",
    "Sensor",
    "Step",
    "StopReason",
    "Subscriber",
    "Tuning",
    "Verdict",
    "Workspace",
    "compare",
    "evaluate",
    "load_config",
    "load_corrector",
    "load_monitor",
    "load_policy",
    "run_episode",
    "serve",
    "tune",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
