"""Arm descriptions and calibration files, without a bus."""

import json
import math

import numpy as np
import pytest

from hw.servos.calibration import Entry, load, locate
from hw.servos.description import SHIPPED, describe
from hw.servos.scale import Scale
from robot.errors import ConfigError
from sim.world import MODELS, World

OWN = """\
format: 1
bus: feetech
baud: "1000000"
joints:
  wrist: {id: 1.0, model: sts3215, max_speed: 2e0, max_acceleration: 30, sign: -1, offset: 0.5}
  claw: {id: 2, model: sts3215, max_speed: 1, max_acceleration: 30, gripper: true}
"""
ENTRY = {"id": 1, "drive_mode": 0, "homing_offset": 0, "range_min": 1000, "range_max": 3000}


@pytest.fixture
def own(tmp_path):
    path = tmp_path / "моя рука.yaml"
    path.write_text(OWN, encoding="utf-8-sig", newline="\r\n")
    return path


def test_the_so101_has_the_simulators_limits():
    simulated = World(MODELS / "pick_place.xml").spec.action
    joints = describe("so101").joints
    assert list(joints) == [channel.name for channel in simulated]
    for channel in simulated:
        ours = joints[channel.name].channel(channel.name)
        assert (ours.low or 0, ours.high or 1, ours.max_speed, ours.max_acceleration) == pytest.approx(
            (channel.low, channel.high, channel.max_speed, channel.max_acceleration), rel=1e-4
        )


def test_shipped_arms_load_under_their_own_names():
    stems = [path.stem for path in SHIPPED.glob("*.yaml")]
    assert [describe(stem).name for stem in stems] == stems


def test_narrowing_a_range_keeps_the_joints_zero():
    joint = describe("koch", joints={"shoulder_lift": {"range": [0, 0.2]}}).joints["shoulder_lift"]
    assert (joint.range, joint.offset) == ((0, 0.2), pytest.approx(0.485))


def test_ticks_and_units(own):
    entries = {"wrist": Entry(**ENTRY), "claw": Entry(2, 1, 0, 2000, 3000)}
    scale = Scale(describe(str(own)), entries)
    assert scale.to_units(np.array([2512, 2250])) == pytest.approx([0.5 - math.pi / 4, 0.75])
    assert scale.to_ticks(np.array([0.5 - math.pi / 4, 0.75])).tolist() == [2512, 2250]
    assert scale.to_ticks(np.array([1e30, -3.0])).tolist() == [1000, 3000]
    assert scale.park_pose({"wrist": 3}) == {}
    with pytest.raises(ConfigError, match="start_pose is out of reach: wrist"):
        scale.start_pose({"wrist": 3})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_speed": 0}, "positive"),
        ({"max_speed": math.nan}, "positive"),
        ({"max_acceleration": -1}, "positive"),
        ({"max_speed": None}, "max_speed"),
        ({"range": [1, math.nan]}, "finite"),
        ({"offset": math.inf}, "finite"),
        ({"sign": 0}, "sign"),
        ({"sing": 1}, "Did you mean 'sign'"),
        ({"id": 1}, "id of its own"),
        ({"model": "sts321"}, "Did you mean 'sts3215'"),
        ({"settings": {"p_gain": 256}}, "0 to 255"),
        ({"settings": {"operating_mode": 1}}, "one of"),
        ({"settings": {"torque": 1}}, "Unknown setting"),
    ],
)
def test_bad_joints_are_refused(change, message):
    with pytest.raises(ConfigError, match=message):
        describe("so101", joints={"elbow_flex": change})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OWN.replace("format: 1", "format: 2"), "Upgrade"),
        (OWN.replace("format: 1", ""), "format"),
        (OWN + "bus: dynamixel", "'bus' appears twice"),
        (OWN + "start_pose: {wrst: 0}", "Did you mean 'wrist'"),
        (OWN + "park_pose: {wrist: .nan}", "must be a number"),
        ("format: 1\nbase: so102", "Unknown base"),
        ("[", "not valid YAML.*line 1"),
        ("3", "key: value"),
    ],
)
def test_bad_files_are_refused(own, text, message):
    own.write_text(text)
    with pytest.raises(ConfigError, match=message):
        describe(str(own))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"id": 3}, "joints and ids"), ({"range_min": 3500}, "wrap"), ({"homing_offset": 2048}, "no servo")],
)
def test_bad_calibrations_are_refused(own, tmp_path, change, message):
    (tmp_path / "c.json").write_text(json.dumps({"claw": ENTRY | {"id": 2}, "wrist": ENTRY | change}))
    with pytest.raises(ConfigError, match=message):
        load(tmp_path / "c.json", describe(str(own)))


def test_finding_the_calibration(tmp_path, monkeypatch):
    arm, port = describe("so101"), str(tmp_path / "port")
    monkeypatch.setenv("HF_LEROBOT_CALIBRATION", str(tmp_path))
    assert locate(arm, port, None, "mine") == tmp_path / "robots/so_follower/mine.json"
    with pytest.raises(ConfigError, match=r"backend\.calibration=FILE"):
        locate(arm, port, None, None)
    (tmp_path / "port.json").touch()
    assert locate(arm, port, None, None) == tmp_path / "port.json"
