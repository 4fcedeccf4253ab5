"""The interface of a policy: one method, from a request to a chunk of actions."""

import copy
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

import numpy as np

from policyloop.robot.errors import PolicyFault
from policyloop.robot.spec import Array, Image, PolicySpec, RobotSpec

log = logging.getLogger(__name__)

Option = bool | int | float | str | Array
Prediction = Array | Mapping[str, Any]
MAX_ROWS = 100_000
_MAX_EXTRA_SIZE = 4096


@dataclass(frozen=True, slots=True)
class Frame:
    """One past observation, in the policy's own names, order, units and image sizes."""

    tick: int
    state: Array
    images: Mapping[str, Image]
    sensors: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """All that a policy is told. Its arrays may be read-only."""

    tick: int
    """The tick that action 0 of the chunk is meant for."""
    state: Array
    """The joints at `tick`."""
    history: tuple[Frame, ...]
    """One frame for each entry of `PolicySpec.history`, oldest first."""
    seed: int = 0
    """The episode's seed."""
    instruction: str = ""
    privileged: Mapping[str, Array] = field(default_factory=dict)
    method: str = "plain"
    """How to join the chunk in execution: "plain", or one of `PolicySpec.methods`."""
    committed: Array | None = None
    """For those methods: the actions already scheduled for `tick`, `tick + 1`, ..., in the policy's terms."""
    delay: int = 0
    """For those methods: how many of these will have been executed when the reply lands."""
    options: Mapping[str, Option] = field(default_factory=dict)
    """The method's own settings."""
    realtime: bool = False
    """Whether it comes from the wall clock. Only such requests are batched, which can change last digits."""
    memory: dict[str, Any] = field(default_factory=dict)
    """Scratch space that the server keeps for this client and empties at each episode. Never sent."""

    @property
    def images(self) -> Mapping[str, Image]:
        """The newest image of each camera."""
        return self.history[-1].images

    @property
    def sensors(self) -> Mapping[str, Array]:
        """The newest reading of each sensor."""
        return self.history[-1].sensors

    def rng(self) -> np.random.Generator:
        """Noise that depends on the seed and the tick alone, so other requests cannot change a chunk."""
        return np.random.default_rng([self.seed, self.tick])


class Policy(ABC):
    """Anything that predicts actions. One object serves many clients: keep state in `Request.memory`."""

    spec: PolicySpec
    max_batch: int = 1
    """Above 1, up to this many clients' waiting requests go to `plan_batch` together."""

    @abstractmethod
    def plan(self, request: Request) -> Prediction:
        """A chunk of 1 to `spec.chunk_rows` actions, one to a row. Action i is for `request.tick + i`.

        To have other values recorded with it, return a mapping such as
        `{"actions": chunk, "progress": 0.4, "subtask": "lift"}`, of numbers, texts and small arrays.
        """

    def plan_batch(self, requests: Sequence[Request]) -> Sequence[Prediction]:
        """A chunk for each request, in their order."""
        return [self.plan(request) for request in requests]


class AdaptivePolicy(Policy):
    """A policy that does not know its joints by name, and takes them from each client's robot.

    That robot is shown as the user's mapping presents it. Each client is served by a shallow copy of
    this object that has a `spec`.
    """

    name: str

    def declare(self, robot: RobotSpec) -> PolicySpec:
        """The spec for this robot, or a `ConfigError`. It must be quick. By default all is taken as shown."""
        return PolicySpec.for_robot(robot, name=self.name, chunk_rows=MAX_ROWS, rows_vary=True)

    def adapted_to(self, robot: RobotSpec) -> Self:
        adapted = copy.copy(self)
        adapted.spec = self.declare(robot)
        return adapted


def split_prediction(prediction: Prediction, sender: str = "The policy") -> tuple[Any, dict[str, Option]]:
    """The chunk, and the extra values that came with it. Nested maps get dotted names."""
    if not isinstance(prediction, Mapping):
        return prediction, {}
    if "actions" not in prediction:
        raise PolicyFault(f"It returned a mapping with the keys {list(prediction)}, and none is 'actions'.")
    extras = {}
    for name, value in _flattened({key: value for key, value in prediction.items() if key != "actions"}):
        try:
            extras[name] = _extra(value)
        except ValueError:  # A value that cannot be recorded is no reason to stop the robot.
            _warn_once(sender, name[:80])
    return prediction["actions"], extras


def _flattened(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


def _extra(value: Any) -> Option:
    if isinstance(value, bool | int | float | str):
        return value
    if _holds_text(value):  # NumPy would pad every item to the longest.
        raise ValueError
    array = np.array(value.detach().cpu().double() if hasattr(value, "detach") else value)
    if array.dtype.kind not in "biuf" or array.size > _MAX_EXTRA_SIZE:
        raise ValueError
    return array if array.ndim else array.item()


def _holds_text(value: Any) -> bool:
    return any(map(_holds_text, value)) if isinstance(value, list | tuple) else isinstance(value, str | bytes)


@cache
def _warn_once(sender: str, name: str) -> None:
    log.warning("%s sends %r, which is not recorded: it is no text, number or small array.", sender, name)


def name_of(policy: Policy) -> str:
    return policy.name if isinstance(policy, AdaptivePolicy) else policy.spec.name
