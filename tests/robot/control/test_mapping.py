import math
import time

import numpy as np
import pytest
from msgspec.structs import replace

from policyloop import (
    ActionKind,
    Camera,
    Channel,
    ConfigError,
    Observation,
    PolicySpec,
    RobotSpec,
    run_episode,
)
from policyloop.robot.control.binding import Binding
from policyloop.robot.control.mapping import Mapping
from policyloop.robot.policy import AdaptivePolicy
from policyloop.robot.spec import names
from tests.fakes import PointRobot

JOINTS = (
    Channel("a", "rad", -1, 3),
    Channel("b", "rad", -1, 1, sweep=(2, -2)),
    Channel("grip", "opening", 0, 1),
)
ROBOT = RobotSpec(name="arm", rate_hz=30, state=JOINTS, action=JOINTS, cameras=(Camera("eye", 4, 6),))
STATE = np.array([2.0, 0.5, 0.25])
TICKS_A_RAD = 4096 / (2 * math.pi)


def bind(robot=ROBOT, **keys):
    mapping = Mapping(**keys)
    model = PolicySpec.for_robot(mapping.present(robot).spec, name="model", chunk_rows=1)
    return Binding(robot, model, mapping=mapping), model


@pytest.mark.parametrize(
    ("keys", "seen"),
    [
        ({}, [2, 0.5, 0.25]),
        ({"state": ["grip", "b", "a"], "gripper": "closure"}, [0.75, 0.5, 2]),
        ({"joints": "deg", "gripper": [1, -1]}, [114.59156, 28.64789, 0.5]),
        ({"joints": "lerobot_range", "gripper": "percent"}, [50, -25, 25]),
        ({"joints": "lerobot_deg"}, [TICKS_A_RAD * 360 / 4095, -0.5 * TICKS_A_RAD * 360 / 4095, 0.25]),
        ({"joints": "deg", "channels": {"b": {"scale": -1, "offset": 90}}}, [114.59156, 61.35211, 0.25]),
    ],
)
def test_states_go_out_and_actions_come_back_in_the_mapped_terms(keys, seen):
    binding, _ = bind(**keys)
    assert binding.state(STATE) == pytest.approx(seen, rel=1e-6)
    assert binding.to_robot(np.array([seen]), STATE)[0] == pytest.approx(STATE, abs=1e-6)
    assert binding.to_model(STATE[None], STATE)[0] == pytest.approx(seen, rel=1e-6)


def test_changes_of_position_are_scaled_but_not_shifted():
    rows = np.array([[10.0, 10.0, 0.5]])
    relative, _ = bind(joints="lerobot_range", relative=True)
    deltas, _ = bind(replace(ROBOT, action_kind=ActionKind.JOINT_DELTA), joints="lerobot_range")
    assert relative.to_robot(rows, STATE)[0] == pytest.approx([2.2, 0.3, 0.5])
    assert deltas.to_robot(rows, STATE)[0] == pytest.approx([0.2, -0.2, 0.5])


def test_joints_are_grouped_and_renamed():
    _, model = bind(state={"arm": ["b", "a"], "hand": ["grip"]}, channels={"a": {"name": "waist"}})
    assert [(c.group, c.name) for c in model.action] == [("arm", "b"), ("arm", "waist"), ("hand", "grip")]


def test_a_camera_is_renamed_cropped_flipped_and_padded():
    image = np.arange(1, 73, dtype=np.uint8).reshape(4, 6, 3)
    cameras = {"same": "eye", "cut": {"source": "eye", "crop": [1, 2, 2, 3], "flip": "horizontal"}}
    binding, model = bind(cameras=cameras | {"square": {"source": "eye", "size": [6, 6], "pad": True}})
    images = binding.images(Observation(STATE, {"eye": image}, time.monotonic_ns()))
    assert names(model.cameras) == ["same", "cut", "square"]
    assert (images["same"] == image).all() and (images["cut"] == image[1:3, 4:1:-1]).all()
    assert (images["square"] == np.pad(image, ((1, 1), (0, 0), (0, 0)))).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cameras": {"top": "eyes"}}, "Did you mean 'eye'"),
        ({"cameras": {"eye": {"crop": [0, 0, 5, 5]}}}, "within the 4 x 6"),
        ({"cameras": {"eye": {"flipped": True}}}, "unknown field `flipped`"),
        ({"action": ["a", "b"]}, r"leaves out \['grip'\]"),
        ({"state": ["a", "a"]}, "more than once"),
        ({"joints": "degrees"}, "Valid choices: native, deg"),
        ({"gripper": [1, 1]}, "closed and when open"),
        ({"channels": {"a": {"scale": 0}}}, "scale not 0"),
        ({"relative": ["c"]}, "Valid choices: a, b, grip"),
    ],
)
def test_a_bad_mapping_is_explained(keys, message):
    with pytest.raises(ConfigError, match=message):
        bind(**keys)


class Echo(AdaptivePolicy):
    name = "echo"

    def __init__(self, factors, rows=5):
        self.factors, self.rows = factors, rows

    def plan(self, request):
        return np.tile(request.state * self.factors, (self.rows, 1))


class Bent(PointRobot):
    def reset(self, seed):
        self.state, self.commands = STATE, []


@pytest.mark.parametrize("factors", [(57.3, 57.3, 1), (1 / 57.3, 1 / 57.3, 1), (1, 1, 100)])
def test_a_first_action_in_other_units_is_refused_before_any_motion(factors):
    with pytest.raises(ConfigError, match=r"implausible.*units"):
        run_episode(robot := Bent(ROBOT), Echo(factors), max_ticks=3)
    assert not robot.commands


def test_warm_up_reveals_the_chunk_length():
    assert run_episode(Bent(ROBOT), Echo(1, rows=7), horizon=7, max_ticks=14).policy_calls == 2
    with pytest.raises(ConfigError, match="Valid choices: 1 to 7"):
        run_episode(Bent(ROBOT), Echo(1, rows=7), horizon=8)


@pytest.mark.parametrize(
    ("unit", "keys", "named"),
    [
        ("1", {"joints": "deg"}, "mapping.joints"),
        ("rad", {"gripper": "percent"}, "mapping.gripper"),
        ("rad", {"action_gripper": [1, -1]}, "mapping.gripper"),
    ],
)
def test_a_conversion_that_reaches_no_joint_is_refused(unit, keys, named):
    jaw, recorded = (Channel("Jaw", unit, 0, 2),), (Channel("Jaw", "unknown"),)
    with pytest.raises(ConfigError, match=rf"{named} converts .* has none: Jaw \({unit}\)"):
        bind(replace(ROBOT, state=jaw, action=jaw), **keys)
    binding, _ = bind(replace(ROBOT, state=recorded, action=recorded), **keys)
    assert binding.state(np.array([1.5])) == [1.5]
