"""physicalai's runtime. It has no remote policy, so the model runs on a thread of the robot's process."""

import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from loguru import logger
from physicalai import runtime
from physicalai.capture.frame import Frame
from physicalai.inference import InferenceModel
from physicalai.inference.adapters import RuntimeAdapter, adapter_registry
from physicalai.inference.callbacks import RTCLatencyTracker

from benchmarks.performance.peers.arm import MockArm
from benchmarks.performance.peers.workload import INSTRUCTION, JOINTS, RATE_HZ, ROWS, Workload
from policyloop.robot.spec import Array

logger.disable("physicalai")


@adapter_registry.register("stand_in", extensions=[".stand_in"])
class _StandIn(RuntimeAdapter):
    input_names = ()
    output_names = ("action",)

    def load(self, model_path: Path) -> None:
        pass

    def predict(self, inputs: dict[str, Any]) -> dict[str, Array]:
        workload = self.config["workload"]
        return {"action": workload.plan(inputs["state"][0], inputs[f"images.{workload.cameras[0]}"][0])[None]}


class _Robot:
    joint_names = JOINTS

    def __init__(self, arm: MockArm) -> None:
        self._arm = arm

    def get_observation(self) -> SimpleNamespace:
        now_s, scene = time.monotonic(), self._arm.observe()
        images = {name: Frame(image, now_s, 0) for name, image in scene.images.items()}
        return SimpleNamespace(
            state=scene.state, joint_positions=scene.state, timestamp=now_s, sensor_data=None, images=images
        )

    def send_action(self, action: Array, *, goal_time: float) -> None:
        self._arm.command(action)

    def connect(self) -> None:
        pass

    disconnect = connect


def serve(workload: Workload) -> AbstractContextManager[str]:
    return nullcontext("")


def drive(arm: MockArm, address: str, rtc: bool = False, blend: bool = True, **options: Any) -> None:
    Path("policy.stand_in").touch()
    tracker = RTCLatencyTracker()
    model = InferenceModel(".", "policy", "stand_in", "cpu", callbacks=[tracker], workload=arm.workload)
    if rtc:
        execution = runtime.RTCExecution(ROWS, fps=RATE_HZ, latency_tracker=tracker, **options)
        queue = runtime.RTCActionQueue()
    else:
        execution = runtime.AsyncExecution(**options)
        queue = None if blend else runtime.ChunkedActionQueue(runtime.ReplaceSmoother())
    source = runtime.PolicySource(model, execution, queue, task=INSTRUCTION)
    with runtime.RobotRuntime(_Robot(arm), source, RATE_HZ) as loop:
        loop.run(stop_event=arm.finished)
