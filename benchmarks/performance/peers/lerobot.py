"""LeRobot's asynchronous client and server, with the server's pacing and both sides' logs turned off."""

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import grpc
import numpy as np
import torch
from lerobot.async_inference.configs import PolicyServerConfig, RobotClientConfig
from lerobot.async_inference.helpers import TimedObservation, map_robot_keys_to_lerobot_features
from lerobot.async_inference.policy_server import PolicyServer
from lerobot.async_inference.robot_client import RobotClient
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.transport import services_pb2, services_pb2_grpc

from benchmarks.performance.peers.arm import MockArm
from benchmarks.performance.peers.lerobotarm import LeRobotArm, LeRobotArmConfig, raw_observation
from benchmarks.performance.peers.workload import CUES, HOST, INSTRUCTION, RATE_HZ, ROWS, Ask, Scene, Workload
from policyloop.robot.spec import Array

logging.disable(logging.INFO)


class _StandIn:
    def __init__(self, workload: Workload) -> None:
        image = PolicyFeature(FeatureType.VISUAL, (3, workload.height, workload.width))
        self._keys = [f"observation.images.{camera}" for camera in workload.cameras]
        self._workload = workload
        self.config = SimpleNamespace(image_features=dict.fromkeys(self._keys, image))

    def predict_action_chunk(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        cues = 255 * batch[self._keys[0]].numpy()[0, :, :1, :CUES].transpose(1, 2, 0)
        chunk = self._workload.plan(np.radians(batch["observation.state"].numpy()[0]), cues)
        return torch.from_numpy(np.degrees(chunk))


class _Server(PolicyServer):
    """It loads only LeRobot's own kinds of policy, so the loading is replaced, and nothing else."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(PolicyServerConfig(host=HOST, fps=RATE_HZ, inference_latency=0))
        self.policy, self.actions_per_chunk = _StandIn(workload), ROWS
        self.preprocessor = self.postprocessor = lambda unchanged: unchanged
        self.lerobot_features = map_robot_keys_to_lerobot_features(LeRobotArm(_config(_idle_arm(workload))))

    def SendPolicyInstructions(self, request: object, context: object) -> Any:
        return services_pb2.Empty()


def _idle_arm(workload: Workload) -> MockArm:
    return MockArm(workload, seed=0, changes=0)


def _config(arm: MockArm) -> LeRobotArmConfig:
    return LeRobotArmConfig(arm=arm, calibration_dir=Path.cwd())


@contextmanager
def serve(workload: Workload) -> Iterator[str]:
    server = grpc.server(ThreadPoolExecutor(4))
    services_pb2_grpc.add_AsyncInferenceServicer_to_server(_Server(workload), server)
    port = server.add_insecure_port(f"{HOST}:0")
    server.start()
    try:
        yield f"{HOST}:{port}"
    finally:
        server.stop(None)


@contextmanager
def _receiving(arm: MockArm, address: str, **options: Any) -> Iterator[RobotClient]:
    client = RobotClient(
        RobotClientConfig(
            "act", "stand-in", _config(arm), ROWS, server_address=address, fps=RATE_HZ, **options
        )
    )
    if not client.start():
        raise RuntimeError("LeRobot's client did not reach its server.")
    # It reports the calls that stopping cuts short as errors.
    client.logger.filters = [lambda record: client.running]
    receiver = threading.Thread(target=client.receive_actions, daemon=True)
    receiver.start()
    try:
        yield client
    finally:
        client.stop()
        receiver.join(5)


@contextmanager
def connect(workload: Workload, address: str) -> Iterator[Ask]:
    with _receiving(_idle_arm(workload), address, aggregate_fn_name="latest_only") as client:
        client.start_barrier.wait()

        def ask(scene: Scene) -> Array:
            observation = raw_observation(scene) | {"task": INSTRUCTION}
            client.must_go.clear()  # The receiving thread sets it once a chunk is in the queue.
            client.send_observation(TimedObservation(time.time(), 0, observation, must_go=True))
            if not client.must_go.wait(30):
                raise RuntimeError("The request was lost.")
            return np.radians(torch.stack([row.action for row in client.action_queue.queue]).numpy())

        yield ask


def drive(arm: MockArm, address: str, **options: Any) -> None:
    with _receiving(arm, address, **options) as client:
        client.shutdown_event = arm.finished
        client.control_loop(INSTRUCTION)
