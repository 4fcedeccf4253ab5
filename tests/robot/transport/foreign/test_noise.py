"""Seeded damage inside well-formed MessagePack, where flipping bytes seldom gets."""

import random

import numpy as np
import pytest

from policyloop.robot.transport.foreign.groot import Generation, Modality, read_config, write_config
from policyloop.robot.transport.foreign.packing import Form, as_chunk, entry, pack, unpack
from policyloop.robot.transport.messages import WireError
from tests.fuzzing import damaged

MODALITIES = {kind: Modality([0], ["a"]) for kind in ("video", "state", "action", "language")}
CHUNK = {"actions": np.ones((2, 3), np.float32), "scalar": np.float32(1)}


def read_chunk(reply):
    assert as_chunk(entry(reply, "actions"), "actions", 3).shape[1:] == (3,)


@pytest.mark.parametrize(
    ("read", "message"),
    [
        *((read_chunk, pack(CHUNK, form)) for form in Form),
        (read_chunk, pack({"actions": [[1, 2.5, 3]]}, Form.ND)),
        *((read_config, pack(write_config(MODALITIES, each), each.form)) for each in Generation),
    ],
    ids=[*map(str, Form), "lists", *map(str, Generation)],
)
def test_a_damaged_reply_is_read_or_refused(read, message):
    rng, trials, refused = random.Random(0), 1000, 0
    for _ in range(trials):
        try:
            read(unpack(*damaged([message], rng)))
        except WireError:
            refused += 1
    assert trials / 3 < refused < trials
