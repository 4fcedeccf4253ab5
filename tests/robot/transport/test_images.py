import ctypes
import gc
import io
import os
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from policyloop import ConfigError, Frame
from policyloop.robot.transport import codec
from policyloop.robot.transport.codec import ArrayReader, ArrayWriter
from policyloop.robot.transport.messages import ArrayRef, Offer, WireError
from policyloop.robot.transport.shared import Outbox, accept
from tests.robot.transport.support import PATIENCE_S, make_request, until

SMOOTH = np.dstack([*np.mgrid[:160, :200], np.full((160, 200), 200)]).astype(np.uint8)


def showing(image, tick=0, instruction=""):
    state = np.zeros(2, np.float32)
    return make_request(tick, instruction, history=(Frame(-2, state, {}), Frame(0, state, {"front": image})))


def outboxes():
    links = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]  # noqa: PTH208
    return [link for link in links if "memfd:policyloop" in link]


@pytest.mark.parametrize("shared_memory", [True, False])
def test_images_arrive_intact_when_requests_overlap_and_stay_so(connect, address, policy, shared_memory):
    client = connect(address, shared_memory=shared_memory)
    images = np.random.default_rng(0).integers(0, 256, (4, 160, 200, 3), np.uint8)
    for pair in (images[:2], images[2:]):
        for image in pair:
            client.send(showing(image))
        assert client.receive(PATIENCE_S) and client.receive(PATIENCE_S)
    assert np.array_equal([request.images["front"] for request in policy.requests], images)
    assert bool(outboxes()) == shared_memory
    client.close()


def test_shared_memory_is_used_unasked(connect, address, policy, monkeypatch):
    put, offsets = Outbox.put, []
    monkeypatch.setattr(Outbox, "put", lambda *given: offsets.append(put(*given)) or offsets[-1])
    client = connect(address)
    client.warm_up(showing(SMOOTH))
    assert offsets and None not in offsets and np.array_equal(policy.requests[0].images["front"], SMOOTH)
    client.close()


def test_an_offer_is_taken_only_from_its_owner_on_the_servers_own_port(tmp_path):
    outbox = Outbox(5555)
    (tmp_path / "private").write_text(outbox.offer.nonce)
    with (tmp_path / "private").open() as other:
        assert accept(replace(outbox.offer, descriptor=other.fileno()), 5555) is None
    assert accept(replace(outbox.offer, nonce="0" * 32), 5555) is None
    assert accept(Offer(2**40, 0, "0" * 32, 5555), 5555) is None
    assert accept(outbox.offer, 6000) is None
    inbox = accept(outbox.offer, 5555)
    with pytest.raises(WireError, match="has no 100 bytes"):
        ArrayReader([b""], inbox).take(ArrayRef("uint8", (100,), shared=0))
    inbox.close()
    outbox.close()


def test_shared_memory_cannot_shrink_under_its_reader():
    outbox = Outbox(5555)
    with pytest.raises(PermissionError):
        os.ftruncate(outbox.offer.descriptor, 0)
    with os.fdopen(ctypes.CDLL(None).memfd_create(b"policyloop", 0), "w") as unsealed:
        print(outbox.offer.nonce, file=unsealed, flush=True)
        assert accept(replace(outbox.offer, descriptor=unsealed.fileno()), 5555) is None
    outbox.close()


def test_a_kept_slice_of_an_image_is_not_overwritten_by_later_ones():
    outbox = Outbox(5555)
    inbox, kept = accept(outbox.offer, 5555), []
    for level in range(20):
        outbox.clear()
        ref = ArrayWriter(outbox).add(np.full((200, 200), level, np.uint8))
        kept.append(ArrayReader([b""], inbox).take(ref)[5:7].T)
        del kept[level // 2 + 1 :]  # Every other one is given back.
    assert [set(part.flat) for part in kept] == [{level} for level in range(0, 20, 2)]
    inbox.close()
    outbox.close()


def test_jpeg_keeps_the_colours_and_loses_little(connect, address, policy):
    connect(address, jpeg_quality=90).warm_up(showing(SMOOTH))
    assert 0 < np.abs(policy.requests[0].images["front"].astype(int) - SMOOTH).mean() < 2
    with pytest.raises(ConfigError, match="1 to 100"):
        connect(address, jpeg_quality=0)


def test_a_jpeg_larger_than_declared_is_not_decoded(monkeypatch):
    file = io.BytesIO()
    PIL.Image.new("RGB", (4000, 3000)).save(file, "JPEG")
    monkeypatch.setattr(PIL.ImageFile.ImageFile, "load", lambda _: pytest.fail("it was decoded"))
    with pytest.raises(WireError, match="shape"):
        ArrayReader([b"", file.getvalue()]).take(
            ArrayRef("uint8", (400, 300, 3), 1, jpeg=True), is_image=True
        )
    with pytest.raises(WireError, match="the limit is"):
        ArrayReader([b"", file.getvalue()]).take(ArrayRef("uint8", (30000, 40000, 3), 1, jpeg=True))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 600), st.integers(0, 255)), max_size=6), st.integers(0, 800))
def test_a_damaged_jpeg_is_refused_or_has_the_declared_shape(changes, length):
    data = bytearray(codec.encode_jpeg(SMOOTH[:16, :16], 90))
    for at, value in changes:
        data[at] = value
    try:
        assert codec.decode_jpeg(bytes(data[:length]), (16, 16, 3)).shape == (16, 16, 3)
    except WireError as error:
        assert "JPEG" in str(error)


def test_a_killed_clients_shared_memory_is_let_go(connect, address):
    def held():
        return subprocess.getoutput(f"ls -l /proc/{os.getpid()}/fd").count("memfd:policyloop")

    gc.collect()  # What earlier tests left must not go while this one counts.
    living, before = connect(address), held()
    script = (
        f"from policyloop.robot.transport.client import *; c = PolicyClient({address!r}); print(); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-uc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        assert held() == before + 1 and living.status().clients == 2
        child.kill()
    until(lambda: held() == before and living.status().clients == 1)
