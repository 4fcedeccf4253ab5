"""What the control loop needs from a connection to a policy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from policyloop.robot.errors import PolicyFault
from policyloop.robot.policy import Option, Request
from policyloop.robot.spec import Array, PolicySpec, RobotSpec


@dataclass(frozen=True, slots=True)
class Reply:
    """The end of one request. Each duration was measured on a single machine's clock."""

    request_id: int
    chunk: Array | None
    """None if the request was lost: it passed its deadline, or the connection was made anew."""
    round_trip_s: float
    """From when the request was encoded until `receive` picked the reply up."""
    queue_s: float = 0.0
    model_s: float = 0.0
    extras: Mapping[str, Option] = field(default_factory=dict)


class PolicyLink(Protocol):
    """Used from one thread. `send`, `cancel` and `receive(0)` never wait."""

    @property
    def spec(self) -> PolicySpec: ...

    def meet(self, robot: RobotSpec) -> None:
        """Show the robot to a policy that adapts to it. Such a policy has no `spec` before this."""

    def warm_up(self, request: Request) -> Reply:
        """Run one request to its end under the longer warm-up timeout. Its chunk is never None."""

    def reset(self, seed: int) -> None:
        """Start an episode: forget requests in flight and wait until the server has emptied its memory."""

    def send(self, request: Request) -> int:
        """Start a request and return its id. Unless cancelled, it ends in one `Reply` or in a `Fault`."""

    def cancel(self, request_id: int) -> None:
        """Give a request up. No reply to it is returned, and the server skips it if it has not started."""

    def receive(self, timeout_s: float) -> Reply | None:
        """The next reply, or None if there is none in time. Raises `PolicyFault` or `LinkFault`."""


class NoLink:
    """Takes a policy's place while a teleoperator drives throughout, and is never asked for a chunk."""

    def __init__(self, robot: RobotSpec) -> None:
        self.spec = PolicySpec.for_robot(robot, name="teleoperation", chunk_rows=1)

    def meet(self, robot: RobotSpec) -> None:
        self.spec = PolicySpec.for_robot(robot, name=self.spec.name, chunk_rows=1)

    def warm_up(self, request: Request) -> Reply:
        raise PolicyFault("There is no policy to warm up.")

    def reset(self, seed: int) -> None:
        return

    def send(self, request: Request) -> int:
        raise PolicyFault("There is no policy to ask.")

    def cancel(self, request_id: int) -> None:
        return

    def receive(self, timeout_s: float) -> Reply | None:
        return None
