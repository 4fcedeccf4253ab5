"""policyloop's public API. Everything a program may rely on is exported here."""

from robot.backend import Backend, Observation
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
from robot.policy import Frame, Policy, Request
from robot.spec import ActionKind, Camera, Channel, PolicySpec, RobotSpec
from robot.step import Step

__all__ = [
    "ActionKind",
    "Backend",
    "BackendFault",
    "Camera",
    "Channel",
    "ConfigError",
    "Fault",
    "Frame",
    "LinkFault",
    "Observation",
    "Policy",
    "PolicyFault",
    "PolicyLoopError",
    "PolicySpec",
    "RecordingFault",
    "Request",
    "RobotSpec",
    "Step",
    "StopReason",
]
