"""The ROS 2 backend against real rclpy on Fast DDS, with a simulated SO-101 behind the node."""

import os
import time
from contextlib import closing
from functools import partial

import cv2
import numpy as np
import pytest

import policyloop as pl
from policyloop.robot.spec import names
from policyloop.robot.transport.feed import FeedClient
from policyloop.sim.tasks.pick_place import PickPlace
from policyloop.sim.twin import Twin
from tests.commands import policyloop, results
from tests.lab.rigs import PATIENT, ROOT, connect, rclpy_node
from tests.twins import wait_until

KEYS = ["--config", str(ROOT / "examples/ros2_twin.yaml"), "backend.cameras.wrist.topic=/wrist/compressed"]
RAISED = np.array([0, -0.5, 0.5, 0.5, 0, 0.5])


def pictures(view):
    front, (height, width, _) = view.images["front"][..., ::-1], view.images["front"].shape
    padded = np.pad(front.reshape(height, -1), ((0, 0), (0, 4)))
    size = {"height": height, "width": width}
    jpeg = cv2.imencode(".jpg", view.images["wrist"][..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
    millimetres = np.full((height, width), 1234, "<u2")
    return {
        "/front/image_raw": {**size, "encoding": "bgr8", "step": 3 * width + 4, "data": padded.tobytes()},
        "/front/depth": {**size, "encoding": "16UC1", "step": 2 * width, "data": millimetres.tobytes()},
        "/wrist/compressed": {"format": "jpeg", "data": jpeg.tobytes()},
    }


def relay(twin, node):
    bus, shown_ns = twin._bus, 0
    joints = names(bus.world.spec.state)
    targets = dict(zip(joints, twin.joints, strict=True))
    with closing(FeedClient(twin.feed)) as feed:
        while True:
            time.sleep(0.01)
            while node.poll():
                named, positions = node.recv()
                targets |= zip(named or joints, positions, strict=False)
            with bus.now():
                bus.world.drive_all(np.array(list(targets.values())))
            view = feed.latest()
            fresh, shown_ns = pictures(view) if view.capture_ns != shown_ns else {}, view.capture_ns
            node.send((dict(zip(joints, twin.joints.tolist(), strict=True)), fresh))


@pytest.fixture(params=["jazzy", "kilted"])
def running(request, tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", "42")
    with (
        Twin("so101", tmp_path / "twin", PickPlace()) as twin,
        rclpy_node(request.param, partial(relay, twin)) as node,
    ):
        yield twin, node


def test_each_controller_and_each_kind_of_reading(running):
    twin, node = running
    sensing = ["backend.cameras.front.depth=/front/depth", "backend.wrenches.wrist=/wrench"]
    controllers = [
        ["backend.gripper_topic=/gripper_controller/commands", *sensing],
        ["backend.controller=trajectory", "backend.command_topic=/arm_controller/joint_trajectory"],
        ["backend.controller=joint_state", "backend.command_topic=/joint_commands"],
    ]
    for index, keys in enumerate(controllers):
        with connect(*KEYS, *PATIENT, *keys) as arm:
            arm.engage()
            arm.act(goal := RAISED + 0.1 * index)
            wait_until(lambda: abs(twin.joints - goal).max() < 0.02)
            wait_until(lambda: abs(arm.observe().state - goal).max() < 0.02)
            if index == 0:
                time.sleep(1)
                with closing(FeedClient(twin.feed)) as feed:
                    seen, drawn = arm.observe(), feed.latest().images
                assert all(np.abs(seen.images[name] - drawn[name].astype(int)).mean() < 4 for name in drawn)
                np.testing.assert_allclose(seen.sensors["front"], 1.234)
                assert seen.sensors["wrist_force"].tolist() == [0, 0, -9]
    with pytest.raises(pl.ConfigError, match=r"Nobody listens .* on /commands .* /arm_controller/commands"):
        connect(*KEYS, "backend.command_topic=/commands")
    with connect(*KEYS, "backend.timeout_s=2") as arm:
        node.freeze()
        with pytest.raises(pl.BackendFault, match=r"silent|no frame"):
            wait_until(lambda: arm.observe() is None)


@pytest.mark.skipif(os.environ.get("POLICYLOOP_SOAK") != "1", reason="It needs minutes of a quiet machine.")
def test_the_shipped_policy_succeeds_through_the_node(running, tmp_path):
    keys = [f"backend.feed={running[0].feed}", "policy=flow", "confirm=false", "episodes=30", "seed=100000"]
    policyloop("eval", *KEYS, *keys, f"out={tmp_path}/run")
    summary = results(tmp_path / "run")["summary"]
    print(f"It succeeded in {summary['successes']} of {summary['episodes']} episodes.")
    assert summary["successes"] >= 27 and len(pl.Dataset(tmp_path / "run")) == 30
