"""policyloop's client, server and control loop."""

import logging
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from benchmarks.performance.peers.arm import MockArm
from benchmarks.performance.peers.workload import INSTRUCTION, JOINTS, RATE_HZ, ROWS, Ask, Scene, Workload
from policyloop import Backend, Camera, Channel, Frame, Observation, Policy, PolicySpec, Request, RobotSpec
from policyloop.robot.api import run_episode
from policyloop.robot.control.strategies import Auto, Eager
from policyloop.robot.spec import Array
from policyloop.robot.transport.client import PolicyClient
from policyloop.robot.transport.server import serving

# A horizon below the delay draws a warning in every block.
logging.getLogger("policyloop.robot.control.controller").setLevel(logging.ERROR)


def _robot(workload: Workload) -> RobotSpec:
    """The safety stage runs, with limits that are never reached, since the peers have none."""
    joints = tuple(Channel(name, low=-100, high=100, max_speed=100) for name in JOINTS)
    cameras = tuple(Camera(name, workload.height, workload.width) for name in workload.cameras)
    return RobotSpec(name="mock", rate_hz=RATE_HZ, state=joints, action=joints, cameras=cameras)


class _StandIn(Policy):
    def __init__(self, workload: Workload) -> None:
        self.spec = PolicySpec.for_robot(_robot(workload), name="stand-in", chunk_rows=ROWS)
        self._workload = workload

    def plan(self, request: Request) -> Array:
        return self._workload.plan(request.state, request.images[self.spec.cameras[0].name])


class _Backend(Backend):
    unattended = True
    instruction = INSTRUCTION

    def __init__(self, arm: MockArm) -> None:
        self.spec = _robot(arm.workload)
        self._arm = arm

    def reset(self, seed: int) -> None:
        pass

    def observe(self) -> Observation:
        now_ns, scene = time.monotonic_ns(), self._arm.observe()
        return Observation(scene.state, scene.images, now_ns, success=self._arm.finished.is_set() or None)

    def act(self, action: Array) -> None:
        self._arm.command(action)


def serve(workload: Workload) -> AbstractContextManager[str]:
    return serving(_StandIn(workload))


@contextmanager
def connect(workload: Workload, address: str, shared_memory: bool = True) -> Iterator[Ask]:
    with PolicyClient(address, shared_memory=shared_memory) as client:
        if client._session.welcome.shared != shared_memory:
            raise RuntimeError(f"The server did not agree to shared_memory={shared_memory}.")

        def ask(scene: Scene) -> Array:
            history = (Frame(0, scene.state, scene.images),)
            client.send(
                Request(tick=0, state=scene.state, history=history, instruction=INSTRUCTION, realtime=True)
            )
            reply = client.receive(10)
            if reply is None or reply.chunk is None:
                raise RuntimeError("The request was lost.")
            return reply.chunk

        yield ask


def drive(arm: MockArm, address: str, horizon: int | None = None, requests: int | None = None) -> None:
    run_episode(
        _Backend(arm), address, strategy=Auto() if requests is None else Eager(requests), horizon=horizon
    )
