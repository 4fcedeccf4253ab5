"""What can be tested without LeRobot. The rest is in tests/interop."""

import math
from unittest.mock import Mock

import pytest

from policyloop.hw.lerobot_adapter.backend import read_features, read_joints
from policyloop.hw.lerobot_adapter.commands import Commands
from policyloop.robot.errors import BackendFault, ConfigError

PI = math.pi


def joint(name="elbow", **keys):
    return read_joints({name: keys}, [f"{name}.pos"], 2.0, 30.0)[0]


@pytest.mark.parametrize(
    ("keys", "theirs", "ours", "limits"),
    [
        ({"unit": "deg", "range": [-90, "180"]}, 45, PI / 4, (-PI / 2, PI)),
        ({"unit": "deg", "range": [-90, 180], "sign": -1, "offset": 1}, 45, 1 - PI / 4, (1 - PI, 1 + PI / 2)),
        ({"unit": "centered", "range": [-90, 90]}, 50, PI / 4, (-PI / 2, PI / 2)),
        ({"unit": "percent", "range": [0, 180]}, 25, PI / 4, (0, PI)),
        ({"unit": "rad", "range": [-1, 2]}, 0.5, 0.5, (-1, 2)),
        ({"name": "gripper", "unit": "percent"}, 25, 0.25, (0, 1)),
        ({"unit": "deg", "range": [0, -60], "gripper": True}, -15, 0.25, (0, 1)),
    ],
)
def test_units(keys, theirs, ours, limits):
    found = joint(**keys)
    assert found.scale * theirs + found.shift == pytest.approx(ours)
    assert (found.channel.low, found.channel.high) == pytest.approx(limits)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"unit": "degree"}, "Did you mean 'deg'"),
        ({"range": None}, "needs a range"),
        ({"range": [1, 1]}, "must differ"),
        ({"range": [1, -1]}, "sign=-1"),
        ({"range": [0, math.nan]}, "finite"),
        ({"sign": 0}, "sign"),
        ({"max_speed": 0}, "positive"),
        ({"unit": "m"}, "max_speed of its own"),
        ({"unit": "rad"}, r"range of 'elbow'.*degrees.*\[-1.571, 1.571\]"),
        ({"offset": 90}, "offset of 'elbow'.*1.571"),
        ({"max_speed": 180}, "max_speed of 'elbow'.*3.142"),
    ],
)
def test_bad_declarations(keys, message):
    with pytest.raises(ConfigError, match=message):
        joint(**{"unit": "deg", "range": [-90, 90], **keys})


def test_every_joint_must_be_declared():
    with pytest.raises(ConfigError, match="unit and range of elbow, gripper"):
        read_joints({}, ["elbow.pos", "gripper.pos"], 2.0, 30.0)


def velocity(name="x.vel", **keys):
    return read_joints({name: keys}, [name], 2.0, 30.0)[0]


def test_a_velocity_has_limits_and_no_range_of_travel():
    turn = velocity("theta.vel", unit="deg/s", range=[-45, 90], sign=-1)
    assert (turn.scale, turn.shift) == (pytest.approx(-PI / 180), 0)
    limits = turn.channel.low, turn.channel.high, turn.channel.max_speed, turn.channel.max_acceleration
    assert limits == pytest.approx((-PI / 2, PI / 4, PI / 2, 2 * PI)) and turn.state_channel.low is None
    assert velocity("forward", unit="m/s", range=[0, 1]).is_velocity
    nested = read_joints({"x": {"vel": {"unit": "m", "range": [-1, 1]}}}, ["x.vel"], 2.0, 30.0)
    assert nested[0].is_velocity


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"range": [0.1, 1]}, "holds 0"),
        ({"range": None}, "holds 0"),
        ({"offset": 0.1}, "no offset"),
        ({"unit": "percent"}, "m/s, rad/s or deg/s"),
        ({"unit": "rad/s", "range": [-90, 90]}, "looks like degrees"),
        ({"max_speed": -1}, "positive"),
    ],
)
def test_bad_velocities(keys, message):
    with pytest.raises(ConfigError, match=message):
        velocity(**{"unit": "m/s", "range": [-1, 1], **keys})


def test_a_joint_takes_a_position_or_a_velocity():
    with pytest.raises(ConfigError, match="as a position"):
        joint(unit="deg/s", range=[-90, 90])
    both = {name: {"unit": "deg", "range": [-90, 90]} for name in ("elbow", "elbow.vel")}
    with pytest.raises(ConfigError, match=r"'elbow' takes a position, so give 'elbow\.vel' a constant"):
        read_joints(both, ["elbow.pos", "elbow.vel"], 2.0, 30.0)


def test_other_readings_become_sensors(caplog):
    features = {"eye": (4, 6, 3), "eye_depth": (4, 6, 1), "pad_tactile": (2, 2, 1), "elbow.tau": float}
    cameras, sensors = read_features(features | {"imu": (6,), "mode": str})
    assert [camera.name for camera in cameras] == ["eye"] and "'mode' is not numbers" in caplog.text
    assert [(sensor.kind, sensor.shape) for sensor in sensors] == [
        ("depth", (4, 6)),
        ("tactile", (2, 2, 1)),
        ("torque", (1,)),
        ("other", (6,)),
    ]


def test_a_base_is_stopped_at_close_after_a_command_that_may_have_arrived():
    robot = Mock(**{"send_action.side_effect": [ConnectionError("no reply"), None]})
    commands = Commands(robot, ["x.vel"], 600)
    with pytest.raises(BackendFault, match="no reply"):
        commands.send({"elbow.pos": 5, "x.vel": 0.1})
    commands.close(), commands.close()
    assert robot.send_action.call_args.args == ({"elbow.pos": 5, "x.vel": 0},)
