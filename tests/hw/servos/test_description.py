"""Arm descriptions and calibration files, without a bus."""

import json
import math

import numpy as np
import pytest

from policyloop.hw.servos.calibration import Entry, Scale, load, locate, save
from policyloop.hw.servos.description import SHIPPED, describe
from policyloop.robot.errors import ConfigError, command_wording
from policyloop.sim.world import MODELS, World

OWN = """\
format: 1
bus: feetech
baud: "1000000"
joints:
  wrist: {id: 1.0, model: sts3215, max_speed: 2e0, max_acceleration: 30, sign: -1, offset: 0.5}
  claw: {id: 2, model: sts3215, max_speed: 1, max_acceleration: 30, gripper: true}
"""
ENTRY = {"id": 1, "drive_mode": 0, "homing_offset": 0, "range_min": 1000, "range_max": 3000}
SWEEPS = {
    "shoulder_pan": (700, 3420),
    "shoulder_lift": (837, 3341),
    "elbow_flex": (900, 3120),
    "wrist_flex": (860, 3200),
    "wrist_roll": (0, 4095),
    "gripper": (2000, 3450),
}


def entries_of(**sweeps):
    return {name: Entry(id, 0, 0, *ends) for id, (name, ends) in enumerate((SWEEPS | sweeps).items(), 1)}


def scale_of(arm=None, **sweeps):
    return Scale(arm or describe("so101"), entries_of(**sweeps))


def saved(folder, **sweeps):
    save(folder / "c.json", entries_of(**sweeps))
    return folder / "c.json"


@pytest.fixture
def own(tmp_path):
    path = tmp_path / "моя рука.yaml"
    path.write_text(OWN, encoding="utf-8-sig", newline="\r\n")
    return path


def test_the_so101_has_the_simulators_speeds_and_at_least_its_reach():
    simulated = World(MODELS / "pick_place.xml").spec.action
    channels = scale_of().channels
    assert [channel.name for channel in channels] == [channel.name for channel in simulated]
    for ours, channel in zip(channels, simulated, strict=True):
        assert (ours.max_speed, ours.max_acceleration) == pytest.approx(
            (channel.max_speed, channel.max_acceleration), rel=1e-4
        )
        assert ours.low <= channel.low + 1e-4 and ours.high >= channel.high - 1e-4
        if ours.name in ("wrist_roll", "gripper"):
            assert (ours.low, ours.high) == pytest.approx((channel.low, channel.high), rel=1e-4)


def test_limits_are_the_sweep_unless_a_range_narrows_them():
    lift = scale_of().channels[1]
    assert (lift.low, lift.high) == pytest.approx((-1.9205, 1.9205), abs=1e-4)
    narrowed = scale_of(describe("so101", joints={"shoulder_lift": {"range": [-3, 0.5]}}))
    assert (narrowed.channels[1].low, narrowed.channels[1].high) == pytest.approx((-1.9205, 0.5), abs=1e-4)
    assert narrowed.to_units(narrowed.middle)[1] == 0


@pytest.mark.parametrize(("sweep", "end"), [((837, 3341), -1.9205), ((887, 3267), -1.8254)])
def test_the_so101_parks_at_the_swept_end_and_never_turns_its_wrist(sweep, end):
    arm, scale = describe("so101"), scale_of(shoulder_lift=sweep)
    park = scale.park_pose(arm.park_pose)
    assert park["shoulder_lift"] == pytest.approx(end, abs=1e-4)
    assert list(park) == list(scale.raised_pose(arm.raised_pose)) == list(SWEEPS)[:4]
    assert arm.start_pose == {}


def test_an_arm_that_cannot_reach_its_stop_is_not_parked(caplog):
    park = describe("so101").park_pose
    assert scale_of(shoulder_lift=(1100, 3300)).park_pose(park) == {}
    assert scale_of(describe("so101", joints={"shoulder_lift": {"range": [-1.5, 1.5]}})).park_pose(park) == {}
    assert caplog.text.count("cannot be parked") == 2


def test_an_arm_file_with_ranges_and_a_start_pose_keeps_them(own):
    own.write_text(
        "format: 1\nbus: feetech\nbaud: 1000000\nstart_pose: {lift: -0.902}\npark_pose: {lift: '-1.74'}\n"
        "joints:\n  lift: {id: 2, model: sts3215, max_speed: 4, max_acceleration: 90, range: [-1.745, 1.745]}"
    )
    arm = describe(str(own), start_pose={}, park_pose={})
    scale = Scale(arm, {"lift": Entry(2, 0, 0, 837, 3341)})
    assert (scale.channels[0].low, scale.channels[0].high) == (-1.745, 1.745)
    assert (arm.start_pose, scale.park_pose(arm.park_pose)) == ({"lift": -0.902}, {"lift": -1.74})


def test_a_null_start_pose_in_a_file_outlasts_the_default_key(own):
    own.write_text("format: 1\nbase: so101\nstart_pose: null\npark_pose: {elbow_flex: High}")
    arm = describe(str(own), start_pose={})
    assert arm.start_pose is None and arm.park_pose["elbow_flex"] == "high"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"joints": {"elbow_flex": {"range": [-90, 90]}}}, r"range of 'elbow_flex'.*: \[-1.571, 1.571\]"),
        ({"joints": {"elbow_flex": {"offset": -45}}}, "offset of 'elbow_flex'.*degrees.*: -0.7854"),
        ({"joints": {"elbow_flex": {"travel": 180}}}, "travel of 'elbow_flex'.*: 3.142"),
        ({"joints": {"elbow_flex": {"max_speed": 90}}}, "max_speed of 'elbow_flex'.*a second: 1.571"),
        ({"joints": {"elbow_flex": {"max_acceleration": 1800}}}, "'elbow_flex'.*squared: 31.42"),
        ({"joints": {"gripper": {"range": [0, 50]}}}, r"'gripper'.*percent.*: \[0, 0.5\]"),
        ({"start_pose": {"elbow_flex": 30}}, "start_pose.elbow_flex.*: 0.5236"),
        ({"raised_pose": {"elbow_flex": 30}}, "raised_pose.elbow_flex.*: 0.5236"),
        ({"park_pose": {"gripper": 25}}, "park_pose.gripper.*: 0.25"),
    ],
)
def test_degrees_and_percentages_are_refused_with_the_right_number(changes, message):
    with pytest.raises(ConfigError, match=message):
        describe("so101", **changes)


@pytest.mark.parametrize("arm", ["so101", "so100_leader"])
@pytest.mark.parametrize(
    "ticks",
    [(2655, 2380, 2205, 2331, 3832, 1256), (2751, 2504, 2285, 2405, 4095, 1590)],
    ids=["shortest published", "longest published"],
)
def test_healthy_sweeps_load_without_a_word(tmp_path, caplog, arm, ticks):
    sweeps = {name: (2047 - n // 2, 2047 - n // 2 + n) for name, n in zip(SWEEPS, ticks, strict=True)}
    assert load(saved(tmp_path, **sweeps), describe(arm)) == entries_of(**sweeps)
    assert not caplog.records


@pytest.mark.parametrize(
    ("sweeps", "message"),
    [
        ({"shoulder_lift": (0, 4095)}, "'shoulder_lift' sweeps 360 degrees.*whole encoder"),
        ({"gripper": (9, 4081)}, "'gripper'.*whole encoder"),
        ({"elbow_flex": (500, 3600)}, "'elbow_flex' sweeps 272 degrees.*more than its travel of about 194"),
        ({"shoulder_pan": (2047, 3400)}, "'shoulder_pan' sweeps 119 degrees.*too little"),
        ({"gripper": (2040, 2060)}, "'gripper'.*too little"),
        ({"wrist_roll": (2040, 2060)}, "'wrist_roll'.*too little"),
    ],
)
def test_sweeps_that_cannot_be_right_are_refused(tmp_path, sweeps, message):
    with pytest.raises(ConfigError, match=f"c.json, {message}"):
        load(saved(tmp_path, **sweeps), describe("so101"))


def test_a_short_sweep_says_how_far_the_zero_may_be_off(tmp_path, caplog):
    load(saved(tmp_path, shoulder_lift=(837, 2637)), describe("so101"))
    assert "'shoulder_lift' sweeps 158 degrees" in caplog.text and "off by up to 26 degrees" in caplog.text


def test_a_narrow_range_does_not_make_a_sweep_too_long_and_a_travel_can_be_changed(tmp_path):
    arm = describe("so101", joints={"elbow_flex": {"range": [-0.1, 0.1]}, "gripper": {"travel": 4.6}})
    assert load(saved(tmp_path, gripper=(500, 3500)), arm)["gripper"].range_max == 3500


def test_lerobots_older_format_is_named(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps({"homing_offset": [0] * 6, "motor_names": list(SWEEPS)}))
    with pytest.raises(ConfigError, match=r"older format.*policyloop calibrate"):
        load(tmp_path / "c.json", describe("so101"))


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
    with pytest.raises(ConfigError, match="Add calibration='FILE', or id='NAME'"):
        locate(arm, port, None, None)
    with command_wording(), pytest.raises(ConfigError, match=r"backend\.calibration=FILE"):
        locate(arm, port, None, None)
    (tmp_path / "port.json").touch()
    assert locate(arm, port, None, None) == tmp_path / "port.json"
