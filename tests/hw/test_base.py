"""A base that takes velocities, under an arm that takes positions."""

from contextlib import closing
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from policyloop import ActionKind, Channel, ConfigError, Observation, Sensor
from policyloop.hw.combined import Combined
from policyloop.hw.keyboard import Keyboard
from policyloop.hw.leaders import Leaders
from policyloop.hw.servos.leader import LeaderArm
from policyloop.robot.data.columns import RowFormat
from tests.arms import SO101, with_channels
from tests.hw.test_combined import Stub
from tests.twins import running_twin

POSITION, VELOCITY = ActionKind.JOINT_POSITION, ActionKind.JOINT_VELOCITY
ARM = tuple(msgspec.structs.replace(channel, name=f"arm_{channel.name}") for channel in SO101.action)
KIWI = with_channels((Channel("x.vel", "m", -0.1, 0.2, 0.2, action_kind=VELOCITY), *ARM))
SEEN = Observation(np.zeros(7), {}, 0)


def stub(kind=POSITION, sensors=(), **seen):
    arm = Stub()
    arm.spec = msgspec.structs.replace(arm.spec, action_kind=kind, sensors=sensors)
    observe = arm.observe
    arm.observe = lambda: replace(observe(), **seen)
    return arm


def test_arms_of_different_kinds_are_joined():
    spec = Combined({"base": stub(VELOCITY), "arm": stub()}).spec
    assert (spec.action_kind, spec.action_kinds) == (POSITION, (VELOCITY, VELOCITY, POSITION, POSITION))
    assert Combined({"a": stub(VELOCITY), "b": stub(VELOCITY)}).spec.action_kind is VELOCITY
    assert Combined({"a": stub(), "b": stub(ActionKind.EE_DELTA)}).spec.action_kinds[1:3] == (
        POSITION,
        "ee_delta",
    )
    with pytest.raises(ConfigError, match="a has ee_pose, b has ee_delta"):
        Combined({"a": stub(ActionKind.EE_POSE), "b": stub(ActionKind.EE_DELTA)})


def test_sensors_rewards_and_instructions_are_forwarded():
    force = Sensor("force", "force", (3,))
    left = stub(sensors=(force,), reward=1.0, instruction="Lift.")
    left.observe = lambda observe=left.observe: replace(observe(), sensors={"force": np.ones(3)})
    right = stub(reward=0.5)
    right.instruction = "Hold."
    both = Combined({"left": left, "right": right, "third": stub()})
    seen = both.observe()
    assert [each.name for each in both.spec.sensors] == list(seen.sensors) == ["left_force"]
    assert (seen.reward, seen.instruction) == (1.5, "Lift. Hold.")
    plain = Combined({"left": stub(), "right": stub()}).observe()
    assert (plain.reward, plain.instruction, plain.terminated, plain.truncated) == (None, None, False, False)


@pytest.mark.parametrize(
    ("left", "right", "ends"),
    [
        ({"terminated": True, "success": True}, {}, (False, False)),
        ({"terminated": True, "success": True}, {"success": True}, (True, False)),
        ({"terminated": True}, {}, (True, False)),
        ({}, {"truncated": True}, (False, True)),
    ],
)
def test_an_arm_that_has_succeeded_waits_for_the_other(left, right, ends):
    seen = Combined({"left": stub(**left), "right": stub(**right)}).observe()
    assert (seen.terminated, seen.truncated) == ends


def test_a_base_is_recorded_under_lerobots_names():
    labels = RowFormat(KIWI).names
    assert labels["observation.state"][:2] == labels["action"][:2] == ["x.vel", "arm_shoulder_pan.pos"]


def test_a_key_drives_the_base_only_while_it_is_held():
    keyboard, held = Keyboard(speed=0.5), np.array([0, 0.1, 0.1, 0.1, 0.1, 0.1, 0.5])
    keyboard.attach(KIWI)
    keyboard.take(held)
    for key, speed in (("up", 0.1), ("down", -0.05)):
        keyboard.press(key)
        commands = np.array([keyboard.steer(SEEN) for _ in range(8)])
        assert commands[:, 0].tolist() == [speed] * 6 + [0, 0] and (commands[:, 1:] == held[1:]).all()
    keyboard.press("up"), keyboard.take(held)
    assert keyboard.steer(SEEN).tolist() == held.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["alone", "named", "with the keyboard"])
def test_a_leader_drives_the_arm_beside_a_base(how):
    with running_twin(leader=True) as twin:
        leader = LeaderArm("so101_leader", twin.port, reply_timeout_ms=100)
        keys = {"base": Keyboard()} if how == "with the keyboard" else {}
        with closing(leader if how == "alone" else Leaders({"arm": leader, **keys})) as operator:
            operator.attach(KIWI)
            operator.take(np.array([0, *twin.joints]))
            twin.move("shoulder_pan", 0.5), operator.press("up")
            assert operator.needs_keys == bool(keys)
            assert operator.steer(SEEN) == pytest.approx([0.06 if keys else 0, *twin.joints], abs=0.003)


def test_among_leaders_the_keyboard_drives_only_a_base():
    for robot in (KIWI, with_channels(ARM)):
        with pytest.raises(ConfigError, match="drives only a base"):
            Leaders({"arm": Keyboard()}).attach(robot)
