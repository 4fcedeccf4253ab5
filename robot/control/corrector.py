"""A bounded residual that adjusts each action from the newest observation (A2C2, arXiv 2509.23224).

It runs on the robot's computer every tick, so it is the one part that acts without the policy's latency.
"""

from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from policyloop.robot.backend import Observation
from policyloop.robot.checkpoints import released_policy
from policyloop.robot.control.binding import Binding
from policyloop.robot.control.onnx_graph import OnnxGraph
from policyloop.robot.errors import ConfigError, for_caller
from policyloop.robot.files import read_versioned_json
from policyloop.robot.spec import Array, PolicySpec, RobotSpec

CARD = "corrector.json"
ENCODER = "corrector_encoder.onnx"
HEAD = "corrector_head.onnx"
FORMAT = 1


class Card(Struct):
    format: int
    spec: PolicySpec
    """What it reads and corrects, with the name and the fingerprint of the policy that it was trained for."""
    bounds: list[float]
    """The largest correction of each action channel."""


class Inputs(NamedTuple):
    """What the head reads, each with a batch axis of one, and in the corrector's own units."""

    features: Array
    """(1, history, feature). A corrector without cameras has no features."""
    states: Array
    planned: Array


class ResidualCorrector:
    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).resolve()
        self._card = read_versioned_json(Path(folder, CARD), Card, FORMAT)
        self._encoder = OnnxGraph(Path(folder, ENCODER)) if self._card.spec.cameras else None
        self._head = OnnxGraph(Path(folder, HEAD))
        self._bounds = np.array(self._card.bounds)
        self._seen: deque[tuple[Array, Array]] = deque(maxlen=1 - self._card.spec.history[0])

    def attach(self, robot: RobotSpec, policy: PolicySpec) -> None:
        trained_for = self._card.spec
        if (trained_for.fingerprint or trained_for.name) != (policy.fingerprint or policy.name):
            remedy = "Fit one with `policyloop train fit=corrector`."
            if name := released_policy(trained_for.fingerprint):
                use = for_caller(f"load the policy '{name}'", f"add policy.path={name}")
                remedy = (
                    f"To keep this corrector, {use}. Or fit another with `policyloop train fit=corrector`."
                )
            raise ConfigError(
                f"The corrector was trained for the policy '{trained_for.name}' {trained_for.fingerprint}, "
                f"not '{policy.name}' {policy.fingerprint}. {remedy}"
            )
        self._binding = Binding(robot, trained_for, "corrector")

    def reset(self) -> None:
        self._seen.clear()

    def note(self, observation: Observation) -> None:
        """Call once a tick, so that history keeps its spacing."""
        features: Array = np.zeros(0, np.float32)
        if self._encoder is not None:
            features = self._encoder(np.stack(list(self._binding.images(observation).values()))[None])[0][0]
        self._seen.append((features, self._binding.state(observation.state)))
        self._state = observation.state

    def adjust(self, action: Array) -> Array:
        frames = [self._seen[max(0, len(self._seen) - 1 + offset)] for offset in self._card.spec.history]
        features, states = (np.array([column]) for column in zip(*frames, strict=True))
        planned = self._binding.to_model(action[None], self._state)
        residual = self._correction(Inputs(features, states, planned.astype(np.float32)))
        return np.asarray(self._binding.to_robot(planned + residual, self._state)[0])

    def _correction(self, inputs: Inputs) -> Array:
        return np.asarray(np.clip(self._head(*inputs)[0][0], -self._bounds, self._bounds))
