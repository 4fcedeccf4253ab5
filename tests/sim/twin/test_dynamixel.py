"""The Koch twin, spoken to through the maker's SDK."""

import json
import math

import dynamixel_sdk as sdk
import numpy as np
import pytest

from policyloop.sim.world import MODELS, World
from tests.twins import running_twin, wait_until

TORQUE, WATCHDOG, GOAL, POSITION = 64, 98, 116, 132
RANGE, LENGTH, LIMIT, ACCESS, ALERT = 4, 5, 6, 7, 0x80


class Line(sdk.PortHandler):
    """The SDK's own timeout is too short for a busy machine."""

    protocol = sdk.PacketHandler(2.0)

    def setPacketTimeout(self, _):
        self.setPacketTimeoutMillis(30_000)

    def put(self, id, address, size, value):
        data = list(value.to_bytes(size, "little", signed=value < 0))
        result, error = self.protocol.writeTxRx(self, id, address, size, data)
        assert result == sdk.COMM_SUCCESS
        return error

    def get(self, id, address, size):
        data, result, _ = self.protocol.readTxRx(self, id, address, size)
        assert result == sdk.COMM_SUCCESS
        return int.from_bytes(data, "little", signed=size == 4)


@pytest.fixture
def twin():
    with running_twin("koch") as twin:
        yield twin


@pytest.fixture
def line(twin):
    line = Line(twin.port)
    line.openPort()
    yield line
    line.closePort()


def test_pings_give_the_models(line):
    assert [line.protocol.ping(line, id) for id in (2, 3)] == [(1060, 0, 0), (1200, 0, 0)]


def test_the_calibration_file_turns_ticks_into_the_models_angles(twin, line):
    sweeps = json.loads(twin.calibration.read_text()).values()
    middles = np.array([(sweep["range_min"] + sweep["range_max"]) / 2 for sweep in sweeps])
    ranges = World(MODELS / "koch.xml").model.jnt_range
    group = sdk.GroupSyncRead(line, line.protocol, POSITION, 4)
    for id in range(1, 7):
        group.addParam(id)
    for place, angles in (("low", ranges[:, 0]), ("high", ranges[:, 1])):
        twin.move("all", place)
        assert group.txRxPacket() == sdk.COMM_SUCCESS
        ticks = [group.getData(id, POSITION, 4) for id in range(1, 7)]
        assert (ticks - middles) * math.tau / 4096 + ranges.mean(1) == pytest.approx(angles, abs=0.0008)


def test_the_homing_offset_is_added_and_bytes_are_stuffed_both_ways(twin, line):
    twin.move("elbow_flex", 0)
    before, offset = line.get(3, POSITION, 4), line.get(3, 20, 4)
    looks_like_a_header = int.from_bytes(b"\xff\xff\xfd\xff", "little", signed=True)
    assert line.put(3, 20, 4, looks_like_a_header) == 0
    assert line.get(3, 20, 4) == twin.registers("homing_offset")["elbow_flex"] == looks_like_a_header
    assert line.get(3, POSITION, 4) == before - offset + looks_like_a_header


def test_bad_writes_are_refused(twin, line):
    assert line.put(1, 11, 1, 5) == RANGE  # An XL430 cannot control its current.
    assert line.put(1, POSITION, 4, 0) == ACCESS
    assert line.put(1, GOAL, 2, 2000) == LENGTH
    assert line.put(2, 11, 1, 3) == 0
    assert line.put(2, GOAL, 4, 4000) == LIMIT
    assert line.put(1, TORQUE, 1, 1) == 0
    assert line.put(1, 11, 1, 3) == ACCESS
    assert [event[:3] for event in twin.log] == [("shoulder_pan", "torque_enable", 1)]


def test_a_wrong_crc_is_reported(line):
    line.writePort(bytes.fromhex("ff ff fd 00 01 03 00 01 19 4f"))
    line.setPacketTimeout(0)
    reply, result = line.protocol.rxPacket(line, False)
    assert (result, reply[8]) == (sdk.COMM_SUCCESS, 3)


def test_a_goal_needs_torque_and_the_watchdog_locks_it(twin, line):
    line.writePort(bytes.fromhex("ff ff fd 00 fe 0c 00 83 74 00 04 00 01 00 08 00 00 7f 23"))
    assert line.put(1, GOAL, 4, 2300) == 0
    assert [event[1:3] for event in twin.log] == [("goal_position", 2048), ("goal_position", 2300)]
    line.put(1, TORQUE, 1, 1)
    wait_until(lambda: abs(line.get(1, POSITION, 4) - 2300) < 3)
    line.put(1, WATCHDOG, 1, 1)
    wait_until(lambda: twin.registers("bus_watchdog")["shoulder_pan"] == -1)
    assert line.put(1, GOAL, 4, 2000) == RANGE
    assert line.get(1, TORQUE, 1) == 1
    assert (line.put(1, WATCHDOG, 1, 0), line.put(1, GOAL, 4, 2000)) == (0, 0)


def test_an_overload_cuts_the_torque_until_a_reboot(twin, line):
    line.put(3, TORQUE, 1, 1)
    twin.overload("elbow_flex")
    assert (line.get(3, 70, 1), line.get(3, TORQUE, 1)) == (32, 0)
    twin.mend()
    assert (line.put(3, TORQUE, 1, 1), line.get(3, TORQUE, 1)) == (ALERT, 0)
    line.protocol.reboot(line, 3)
    assert (line.put(3, TORQUE, 1, 1), line.get(3, TORQUE, 1)) == (0, 1)


def test_a_silent_servo_keeps_later_ones_from_answering_a_sync_read(twin, line):
    twin.silence("elbow_flex")
    line.protocol.syncReadTx(line, POSITION, 4, [1, 2, 3, 4], 4, False)
    assert twin.log == []
    assert twin.counts["replies"] == 2
