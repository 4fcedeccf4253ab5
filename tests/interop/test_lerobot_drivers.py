"""LeRobot's unmodified follower drivers on the twins, and our drivers beside them."""

import json
import math
from contextlib import contextmanager

import numpy as np
import pytest
from lerobot.robots.koch_follower import KochFollower, KochFollowerConfig
from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig

from policyloop.robot.config.compose import build, compose
from policyloop.sim.twin.port import Port
from policyloop.sim.world import MODELS, World
from tests.twins import JOINTS, running_twin, wait_until

FOLLOWERS = {"so101": (SO101Follower, SO101FollowerConfig), "koch": (KochFollower, KochFollowerConfig)}
POSES = [(0.6, -0.4, 0.3, 0.9, -1.2, 0.7), (-1.1, 0.2, -0.8, -0.5, 2.0, 0.15)]
TICK_RAD = math.tau / 4096


@pytest.fixture(params=FOLLOWERS)
def arm(request):
    return request.param


@pytest.fixture
def twin(arm):
    with running_twin(arm) as twin:
        yield twin


@pytest.fixture
def wire(monkeypatch):
    """All the bytes that reach the twin."""
    heard, receive = bytearray(), Port.receive

    def listen(port):
        heard.extend(data := receive(port))
        return data

    monkeypatch.setattr(Port, "receive", listen)
    return heard


@contextmanager
def lerobot(arm, twin):
    """Connected without a question, so it has found the servos to match the twin's calibration file."""
    follower, config = FOLLOWERS[arm]
    folder, id = twin.calibration.parent, twin.calibration.stem
    robot = follower(config(port=twin.port, id=id, calibration_dir=folder, use_degrees=True))
    robot.connect()
    try:
        assert robot.is_calibrated
        yield robot
    finally:
        robot.disconnect()


def ours(arm, twin):
    keys = [f"backend={arm}", f"backend.port={twin.port}", "backend.reply_timeout_ms=100", "policy=flow"]
    return build(compose("eval", keys).backend)


def middles(arm):
    return World(MODELS / f"{arm}.xml").model.jnt_range[:5].mean(axis=1)


def from_lerobot(arm, observation):
    """Its degrees count from the middle of the sweep, at 4095 ticks a turn. Its gripper is in percent."""
    values = np.array([observation[f"{joint}.pos"] for joint in JOINTS])
    return np.append(values[:5] * 4095 / 360 * TICK_RAD + middles(arm), values[5] / 100)


def to_lerobot(arm, pose):
    values = [*((pose[:5] - middles(arm)) / TICK_RAD * 360 / 4095), 100 * pose[5]]
    return {f"{joint}.pos": float(value) for joint, value in zip(JOINTS, values, strict=True)}


def test_lerobot_connects_moves_reads_and_lets_go(arm, twin):
    with lerobot(arm, twin) as robot:
        assert all(twin.registers("torque_enable").values())
        for pose in POSES:
            robot.send_action(to_lerobot(arm, pose))
            wait_until(lambda pose=pose: twin.joints == pytest.approx(pose, abs=0.01))
            assert from_lerobot(arm, robot.get_observation()) == pytest.approx(pose, abs=0.012)
    assert not any(twin.registers("torque_enable").values())


@pytest.mark.parametrize("pose", POSES)
def test_both_drivers_read_the_same_angles(arm, twin, pose):
    with lerobot(arm, twin) as robot:
        robot.bus.disable_torque()
        for joint, position in zip(JOINTS, pose, strict=True):
            twin.move(joint, position)
        theirs = from_lerobot(arm, robot.get_observation())
    with ours(arm, twin) as backend:
        assert backend.observe().state == pytest.approx(theirs, abs=1e-9)
    assert theirs == pytest.approx(pose, abs=TICK_RAD / 2)


@pytest.mark.parametrize("pose", POSES)
def test_both_drivers_send_the_same_bytes_for_the_same_ticks(arm, twin, wire, pose):
    def sent(send):
        before = len(twin.log)
        wire.clear()
        send()
        wait_until(lambda: len(twin.log) == before + 6)
        return bytes(wire), {event.joint: event.value for event in twin.log[before:]}

    with ours(arm, twin) as backend:
        backend.engage()
        our_bytes, ticks = sent(lambda: backend.act(np.array(pose)))
    with lerobot(arm, twin) as robot:
        assert sent(lambda: robot.bus.sync_write("Goal_Position", ticks, normalize=False)) == (
            our_bytes,
            ticks,
        )
        # From degrees it truncates where we round.
        _, their_ticks = sent(lambda: robot.send_action(to_lerobot(arm, pose)))
        assert {ticks[joint] - their_ticks[joint] for joint in JOINTS} <= {0, 1}


def test_lerobots_own_homing_centres_the_pose_that_is_held(arm, twin):
    """Its sign convention for the homing offset, which differs between the makers, is the twin's."""
    with lerobot(arm, twin) as robot:
        robot.bus.disable_torque()
        twin.move("all", 0.1)
        offsets = robot.bus.set_half_turn_homings()
        assert set(robot.bus.sync_read("Present_Position", normalize=False).values()) == {2047}
    assert offsets == twin.registers("homing_offset")
    assert offsets["gripper"] != json.loads(twin.calibration.read_text())["gripper"]["homing_offset"]
