"""The Feetech twin, spoken to in raw bytes."""

import json
import math

import numpy as np
import pytest
import serial

from policyloop.sim.world import MODELS, World
from tests.twins import JOINTS, running_twin, wait_until

# As LeRobot 0.6.1 sends them.
READ_POSITIONS = bytes.fromhex("ff ff fe 0a 82 38 02 01 02 03 04 05 06 26")
GOALS = bytes.fromhex("ff ff fe 16 83 2a 02 01 d0 07 02 d0 07 03 d0 07 04 d0 07 05 d0 07 06 e8 03 09")


def packet(id, *body):
    body = [id, len(body) + 1, *body]
    return bytes([0xFF, 0xFF, *body, ~sum(body) & 0xFF])


def write(line, id, address, *data):
    line.write(packet(id, 3, address, *data))
    assert line.read(6) == packet(id, 0)


def positions(line):
    line.write(READ_POSITIONS)
    replies = [line.read(8) for _ in JOINTS]
    assert replies == [packet(id, 0, *reply[5:7]) for id, reply in enumerate(replies, 1)]
    return [int.from_bytes(reply[5:7], "little") for reply in replies]


@pytest.fixture
def twin():
    with running_twin() as twin:
        yield twin


@pytest.fixture
def line(twin):
    with serial.Serial(twin.port, 1_000_000, timeout=30) as line:
        yield line


def test_the_calibration_file_turns_ticks_into_the_models_angles(twin, line):
    sweeps = json.loads(twin.calibration.read_text())
    ends = np.array([(sweep["range_min"], sweep["range_max"]) for sweep in sweeps.values()])
    ranges = World(MODELS / "so101.xml").model.jnt_range
    ranges[:4] = np.outer([2.0923, 1.9205, 1.6966, 1.7978], [-1, 1])  # A real arm's stops.
    assert list(sweeps) == list(JOINTS)
    assert ends[4].tolist() == [0, 4095]
    for place, angles in (("low", ranges[:, 0]), ("middle", ranges.mean(1)), ("high", ranges[:, 1])):
        twin.move("all", place)
        read = (positions(line) - ends.mean(1)) * math.tau / 4096 + ranges.mean(1)
        assert read == pytest.approx(angles, abs=0.0008)
    assert np.delete(positions(line), 4).tolist() == np.delete(ends[:, 1], 4).tolist()


def test_the_homing_offset_is_sign_and_magnitude_and_is_subtracted(twin, line):
    twin.move("shoulder_pan", 0)
    line.write(packet(1, 2, 31, 2))
    assert line.read(8) == packet(1, 0, *(0x800 + 1470).to_bytes(2, "little"))
    before = positions(line)[0]
    write(line, 1, 31, 100, 0)
    assert positions(line)[0] == before - 1570
    write(line, 1, 31, 0xE8, 0x03)
    assert positions(line)[0] == before - 2470 + 4096


def test_eeprom_outlasts_a_power_cycle_only_if_it_was_unlocked(twin, line):
    write(line, 1, 21, 16)
    write(line, 2, 55, 0)
    write(line, 2, 21, 16)
    assert list(twin.registers("p_gain").values())[:3] == [16, 16, 32]
    twin.power_cycle()
    assert list(twin.registers("p_gain").values())[:3] == [32, 16, 32]


def test_torque_before_a_goal_lunges_and_no_torque_falls(twin, line):
    assert twin.joints[1] < -1.7
    for id in (2, 3, 4):
        write(line, id, 40, 1)
    wait_until(lambda: np.abs(twin.joints[1:4]).max() < 0.12)
    write(line, 3, 40, 0)
    wait_until(lambda: twin.joints[2] > 0.3)
    assert [event[:3] for event in twin.log][-2:] == [
        ("wrist_flex", "torque_enable", 1),
        ("elbow_flex", "torque_enable", 0),
    ]


def test_goals_turn_the_torque_on_and_stop_at_the_limits(twin, line):
    write(line, 1, 11, *(1900).to_bytes(2, "little"))
    line.write(GOALS)
    expected = [1900, 2000, 2000, 2000, 2000, twin.registers("min_position")["gripper"]]
    wait_until(lambda: positions(line) == pytest.approx(expected, abs=4))
    assert [event.value for event in twin.log if event.register == "goal_position"] == [2000] * 5 + [1000]


def test_noise_wrong_checksums_and_strangers_get_no_reply(twin, line):
    line.write(b"\x00\xff\x17" + packet(2, 1)[:-1] + b"\x00" + packet(9, 1) + packet(3, 2, 3, 2))
    assert line.read(8) == packet(3, 0, 0x09, 0x03)


def test_clients_may_come_and_go(twin):
    for _ in range(3):
        with serial.Serial(twin.port, timeout=30, exclusive=True) as line:
            assert len(positions(line)) == 6


def test_faulty_servos(twin, line):
    line.write(GOALS)
    assert all(twin.registers("torque_enable").values())
    twin.silence("shoulder_lift")
    twin.overload("elbow_flex")
    twin.overheat("wrist_flex")
    line.write(packet(0xFE, 0x82, 63, 1, 1, 2, 3, 4))
    assert line.read(21) == packet(1, 0, 31) + packet(3, 32, 31) + packet(4, 4, 82)
    assert list(twin.registers("torque_enable").values()) == [1, 1, 1, 0, 1, 1]


def heard_through(fault, seed):
    with running_twin(seed=seed) as twin, serial.Serial(twin.port, timeout=30) as line:
        getattr(twin, fault)(0.2)
        line.write(packet(1, 1) * 200)
        wait_until(lambda: twin.counts["replies"] == 200 and twin.log == [])
        data = line.read(6 * (200 - twin.counts["drop"]))
        intact = [data[start : start + 6] for start in range(0, len(data), 6)].count(packet(1, 0))
        assert 140 < intact == 200 - twin.counts[fault] < 180
        return data


@pytest.mark.parametrize("fault", ["drop", "corrupt"])
def test_a_noisy_line_is_seeded(fault):
    assert heard_through(fault, 1) == heard_through(fault, 1) != heard_through(fault, 2)


def test_unplugging_breaks_the_line_and_leaves_the_torque_on(twin, line):
    write(line, 1, 40, 1)
    twin.unplug()
    with pytest.raises(serial.SerialException):
        positions(line)
    assert twin.registers("torque_enable")["shoulder_pan"] == 1
    twin.mend()
    with serial.Serial(twin.port, timeout=30) as again:
        assert len(positions(again)) == 6
