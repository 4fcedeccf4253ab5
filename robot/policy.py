"""The interface of a policy: one method, from a request to a chunk of actions."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from policyloop.robot.spec import Array, Image, PolicySpec, RobotSpec

Option = bool | int | float | str | Array
MAX_ROWS = 100_000


@dataclass(frozen=True, slots=True)
class Frame:
    """One past observation, in the policy's own names, order, units and image sizes."""

    tick: int
    state: Array
    images: Mapping[str, Image]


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

    def rng(self) -> np.random.Generator:
        """Noise that depends on the seed and the tick alone, so other requests cannot change a chunk."""
        return np.random.default_rng([self.seed, self.tick])


class Policy(ABC):
    """Anything that predicts actions. One object serves many clients: keep state in `Request.memory`."""

    spec: PolicySpec
    max_batch: int = 1
    """Above 1, up to this many clients' waiting requests go to `plan_batch` together."""

    @abstractmethod
    def plan(self, request: Request) -> Array:
        """A chunk of 1 to `spec.chunk_rows` actions, one to a row. Action i is for `request.tick + i`."""

    def plan_batch(self, requests: Sequence[Request]) -> Sequence[Array]:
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


def name_of(policy: Policy) -> str:
    return policy.name if isinstance(policy, AdaptivePolicy) else policy.spec.name
