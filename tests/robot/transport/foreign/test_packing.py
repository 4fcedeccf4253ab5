"""The bytes here are written out from the MessagePack and .npy specifications, not by any encoder."""

import pickle
import struct
from contextlib import suppress

import msgspec
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from policyloop.robot.transport.codec import check_bounds
from policyloop.robot.transport.foreign.groot import Generation, Modality, read_config
from policyloop.robot.transport.foreign.packing import Form, pack, unpack
from policyloop.robot.transport.messages import WireError

fuzz = settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
ROW = np.array([[1.0, -2.5]], np.float32)
DATA = b"\x00\x00\x80\x3f\x00\x00\x20\xc0"


def npy(header, data=DATA):
    file = b"\x93NUMPY\x01\x00\x76\x00" + header.ljust(117) + b"\n" + data
    return b"\x82\xb1__ndarray_class__\xc3\xa6as_npy\xc4" + bytes([len(file)]) + file


FIXED = {
    Form.PI: b"\x84\xc4\x0b__ndarray__\xc3\xc4\x04data\xc4\x08"
    + DATA
    + b"\xc4\x05dtype\xa3<f4\xc4\x05shape\x92\x01\x02",
    Form.ND: b"\x85\xc4\x02nd\xc3\xc4\x04type\xa3<f4\xc4\x04kind\xc4\x00"
    + b"\xc4\x05shape\x92\x01\x02\xc4\x04data\xc4\x08"
    + DATA,
    Form.NPY: npy(b"{'descr': '<f4', 'fortran_order': False, 'shape': (1, 2), }"),
}


@pytest.mark.parametrize("form", Form)
def test_arrays_are_the_documented_bytes(form):
    assert pack(ROW, form) == FIXED[form]
    heard = []
    array = unpack(FIXED[form], heard.append)
    assert (array.dtype, array.tolist(), heard) == (np.float32, [[1.0, -2.5]], [form])


def test_scalars_and_a_starvla_reply_are_read():
    generic = b"\x83\xc4\x0d__npgeneric__\xc3\xc4\x04data\x07\xc4\x05dtype\xa3<i8"
    scalar = b"\x83\xc4\x02nd\xc2\xc4\x04type\xa3<f8\xc4\x04data\xc4\x08" + struct.pack("<d", 0.25)
    assert unpack(b"\x92" + generic + scalar) == [7, 0.25]
    reply = unpack(b"\x83\xa6status\xa2ok\xa2ok\xc3\xa4data\x81\xa7actions" + FIXED[Form.PI])
    assert reply["ok"] is True and reply["data"]["actions"].tolist() == ROW.tolist()


AS_TEXT = b'\xd9\x34{"delta_indices":[0,1],"modality_keys":["action.a"]}'
AS_MAP = b"\x82\xaddelta_indices\x92\x00\x01\xadmodality_keys\x91\xa1a"


@pytest.mark.parametrize(
    ("marker", "body", "generation"),
    [
        (b"\xb8__ModalityConfig_class__", AS_TEXT, Generation.N1_5),
        (b"\xb8__ModalityConfig_class__", AS_MAP, Generation.N1_6),
        (b"\xb2__ModalityConfig__", AS_MAP, Generation.N1_7),
    ],
)
def test_a_groot_generation_is_told_from_its_config(marker, body, generation):
    found, modalities = read_config(unpack(b"\x81\xa6action\x82" + marker + b"\xc3\xa7as_json" + body))
    assert (found, modalities["action"]) == (generation, Modality([0, 1], ["a"]))


def test_a_pickled_array_is_refused_and_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    pickled = {
        b"nd": True,
        b"type": [["", "|O"]],
        b"kind": b"O",
        b"shape": [1],
        b"data": pickle.dumps(Trap()),
    }
    with pytest.raises(WireError, match="objects"):
        unpack(msgspec.msgpack.encode(pickled))
    assert not (tmp_path / "ran").exists()


BAD = {
    "nested more than": b"\x91" * 5000 + b"\xc0",
    "more than 200000 values": b"\xdd\xff\xff\xff\xff",
    "cut short": b"\x92\x01",
    "extension": b"\xd4\x01\x00",
    "not MessagePack": b"\x01\x02",
    "dtype": FIXED[Form.PI].replace(b"<f4", b"|O8"),
    "usable shape": FIXED[Form.PI].replace(b"\x92\x01\x02", b"\x92\xff\xfe"),
    "not a <f4 array": FIXED[Form.ND].replace(b"\x92\x01\x02", b"\x92\x02\x02"),
    "plain numbers": npy(b"{'descr': '|O', 'fortran_order': False, 'shape': (1,), }"),
    "not a usable": npy(b"{'descr': '<f4', 'fortran_order': False, 'shape': (99999999, 99999), }"),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_message_is_refused_with_its_cause(cause):
    with pytest.raises(WireError, match=cause):
        unpack(BAD[cause])


@fuzz
@given(
    arrays.arrays(
        arrays.floating_dtypes(sizes=(16, 32, 64)) | arrays.integer_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0),
    ),
    st.sampled_from(Form),
)
def test_any_array_comes_back_in_any_memory_order(array, form):
    np.testing.assert_array_equal(unpack(pack({"x": [array.T]}, form))["x"][0], array.T)


@fuzz
@given(st.sampled_from(Form), st.integers(0, 200), st.binary(max_size=3), st.integers(0, 3))
def test_a_damaged_message_raises_nothing_but_a_wire_error(form, start, patch, removed):
    start %= len(FIXED[form])
    with suppress(WireError):
        unpack(FIXED[form][:start] + patch + FIXED[form][start + removed :])


LEAVES = st.none() | st.floats() | st.integers(-(2**63), 2**64 - 1) | st.binary(max_size=300) | st.text("aé")


@fuzz
@given(st.lists(LEAVES | st.dictionaries(st.text("abcde", max_size=2), LEAVES, max_size=20), max_size=20))
def test_the_bounds_check_keeps_its_place_after_any_values(values):
    before = b"\x92" + msgspec.msgpack.encode(values)
    check_bounds(before + b"\xc0")
    with pytest.raises(WireError, match="values"):
        check_bounds(before + b"\xdd\xff\xff\xff\xff")
