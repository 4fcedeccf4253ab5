import os
import struct
from contextlib import closing

import pytest

from policyloop.hw.pedal import Pedal
from policyloop.robot.errors import BackendFault, ConfigError


def key(value):
    """What a USB keyboard sends for the key B: its scan code, the key, and the end of the report."""
    events = [(4, 4, 0x70005), (1, 48, value), (0, 0, 0)]
    return b"".join(struct.pack("llHHi", 1_700_000_000, 5, *event) for event in events)


@pytest.fixture
def plugged(tmp_path):
    os.mkfifo(tmp_path / "event3")
    with closing(Pedal(tmp_path / "event3")) as pedal, (tmp_path / "event3").open("wb", buffering=0) as wire:
        yield pedal, wire


@pytest.mark.parametrize(
    ("events", "pressed"),
    [
        (b"", False),
        (key(0), False),
        (key(1) + key(0), True),
        (key(2), True),
        (key(0) * 100 + key(1), True),
        (struct.pack("llHHi", 0, 0, 0, 3, 0), True),
    ],
    ids=["idle", "released", "tapped", "held", "backlog", "events lost"],
)
def test_a_press_is_reported_once(plugged, events, pressed):
    pedal, wire = plugged
    wire.write(events)
    assert (pedal.pressed(), pedal.pressed()) == (pressed, False)


def test_an_unplugged_pedal_is_a_fault(plugged):
    pedal, wire = plugged
    wire.close()
    with pytest.raises(BackendFault, match="event3 is unplugged"):
        pedal.pressed()


def test_what_is_no_pedal_is_refused(tmp_path):
    for path in (tmp_path / "missing", __file__):
        with pytest.raises(ConfigError, match=r"no pedal at .* plugged in"):
            Pedal(path)
    ends = os.openpty()
    with pytest.raises(ConfigError, match="must be an event device"):
        Pedal(os.ttyname(ends[1]))
    for end in ends:
        os.close(end)
