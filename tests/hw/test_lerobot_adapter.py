"""What can be tested without LeRobot. The rest is in tests/interop."""

import math

import pytest

from policyloop.hw.lerobot_adapter.backend import read_joints
from policyloop.robot.errors import ConfigError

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
