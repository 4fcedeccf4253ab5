import random

import msgspec
import pytest

from policyloop import Camera
from policyloop.robot.transport import feed
from tests.fuzzing import damaged

PICTURE = feed.Picture(Camera("front", 2, 4), 5, bytes(24))


@pytest.mark.parametrize("message", [feed.Ask(1, 7, 3), feed.Report(1, 7, "抓", 90, 5, None, (PICTURE,))])
def test_a_damaged_message_is_refused_or_can_be_used(message):
    rng, trials, refused = random.Random(0), 2000, 0
    for _ in range(trials):
        try:
            found = feed.decode(*damaged([msgspec.msgpack.encode(message)], rng), type(message))
        except msgspec.DecodeError:
            refused += 1
        else:
            for picture in getattr(found, "pictures", ()):
                assert feed._image(picture).shape == (picture.camera.height, picture.camera.width, 3)
    assert trials / 3 < refused < trials
