"""LeRobot's remote inference over Zenoh: its own server, client and engine, with a stand-in for the model."""

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.inference import FeatureSpec, ObservationSnapshot, PolicyRunner, RemoteInferenceConfig
from lerobot.policies.chunk import ChunkPolicySpec
from lerobot.remote_inference import PolicyServer, RemoteClient, RemoteInferenceEngine, SessionWorker
from lerobot.transport import ZenohConfig, ZenohTransport

from benchmarks.performance.peers.arm import MockArm
from benchmarks.performance.peers.workload import (
    CUES,
    HOST,
    INSTRUCTION,
    JOINTS,
    RATE_HZ,
    ROWS,
    Ask,
    Scene,
    Workload,
)
from policyloop.robot.spec import Array

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    raise SystemExit("Zenoh runs only in a network namespace with nothing but loopback. Use `make bench`.")
logging.disable(logging.WARNING)

_NAME = "stand-in"
_STATE, _IMAGES = "observation.state", "observation.images."
_ACTION = FeatureSpec("action", (len(JOINTS),), "float32", names=tuple(JOINTS), semantics="rad")


def _features(workload: Workload) -> tuple[FeatureSpec, ...]:
    state = FeatureSpec(_STATE, _ACTION.shape, "float32", names=_ACTION.names, semantics="rad")
    shape = workload.image_shape
    return state, *(
        FeatureSpec(_IMAGES + name, shape, "uint8", "rgb", semantics="rgb") for name in workload.cameras
    )


def _observation(scene: Scene) -> dict[str, Array]:
    return {_STATE: scene.state} | {_IMAGES + name: image for name, image in scene.images.items()}


class _StandIn:
    """As much of a LeRobot policy as its server uses."""

    config = SimpleNamespace(action_feature=PolicyFeature(FeatureType.ACTION, _ACTION.shape), device="cpu")

    def __init__(self, workload: Workload) -> None:
        self._workload = workload

    def chunk_inference_spec(self) -> ChunkPolicySpec:
        return ChunkPolicySpec(ROWS, ROWS)

    def predict_action_chunk(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        cues = 255 * batch[_IMAGES + self._workload.cameras[0]].numpy()[0, :, :1, :CUES].transpose(1, 2, 0)
        return torch.from_numpy(self._workload.plan(batch[_STATE].numpy()[0], cues))[None]

    def reset(self, *_: object) -> None:
        pass

    supports_text_generation = validate_chunk_input_features = drop_queued_actions = reset


class _NoProcessing:
    steps = ()

    def __call__(self, unchanged: Any) -> Any:
        return unchanged

    def reset(self) -> None:
        pass


@contextmanager
def serve(workload: Workload) -> Iterator[str]:
    runner = PolicyRunner(
        _StandIn(workload),
        _NoProcessing(),
        _NoProcessing(),
        action_interval=1 / RATE_HZ,
        features=_features(workload),
        action_feature=_ACTION,
    )
    worker = SessionWorker(
        runner, deployment=_NAME, artifact_identity=_NAME, semantics=_NAME, idle_timeout_s=600
    )
    with socket.create_server((HOST, 0)) as vacant:
        address = f"tcp/{HOST}:{vacant.getsockname()[1]}"
    server = PolicyServer(worker, ZenohTransport(ZenohConfig(listen_endpoints=[address])))
    (thread := threading.Thread(target=server.serve, daemon=True)).start()
    time.sleep(1)  # It has no signal for when it listens.
    try:
        yield address
    finally:
        server.stop()
        thread.join(10)


def _engine(workload: Workload, address: str, **options: Any) -> RemoteInferenceEngine:
    config = RemoteInferenceConfig(endpoint=address, deployment=_NAME, semantics=_NAME, **options)
    client = RemoteClient.connect(config)
    client.admit(
        features=_features(workload),
        action_feature=_ACTION,
        semantics=_NAME,
        action_interval=1 / RATE_HZ,
        mode=config.mode,
    )
    return RemoteInferenceEngine(client, config, task=INSTRUCTION)


@contextmanager
def connect(workload: Workload, address: str) -> Iterator[Ask]:
    """The client alone, without the engine's thread, which would add up to 2 ms of polling."""
    engine = _engine(workload, address, chunk_merge="append")
    engine.resume()

    def ask(scene: Scene) -> Array:
        request = engine.runtime.begin(
            ObservationSnapshot(_observation(scene), time.monotonic(), INSTRUCTION, 0, "1")
        )
        engine.runtime.pending, engine.runtime.started_at = None, time.monotonic()
        return np.asarray(engine.client.infer(request).canonical_actions)

    try:
        yield ask
    finally:
        engine.client.close()


def drive(arm: MockArm, address: str, **options: Any) -> None:
    """The calls that LeRobot asks of a control loop outside `lerobot-rollout`."""
    engine = _engine(arm.workload, address, **options)
    engine.start()
    engine.resume()
    due_s = time.monotonic()
    try:
        while not arm.finished.wait(max(0.0, (due_s := due_s + 1 / RATE_HZ) - time.monotonic())):
            engine.submit_observation(_observation(arm.observe()))
            action = engine.get_action(None)
            if engine.failed:
                raise RuntimeError(engine.failure_traceback)
            if not engine.dispatch_allowed():
                engine.acknowledge_hold()
            elif action is not None:
                arm.command(action.numpy())
    finally:
        engine.stop()
