"""An episode that is saved as it goes."""

import json
import logging
import os
import resource
import shutil
import signal
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from policyloop import Dataset, RecordingFault
from policyloop.robot.data import recorder as recorder_module
from policyloop.robot.data.audit import audit
from policyloop.robot.data.columns import RowFormat
from policyloop.robot.data.copying import copy_episodes
from policyloop.robot.data.recorder import Recorder
from policyloop.robot.data.writer import Writer, claim
from tests.robot.data.recordings import (
    assert_same_image,
    contents,
    image,
    make_spec,
    make_step,
    write_dataset,
    writer_pid,
)

SPEC = make_spec([("front", 32, 48)])


def add(writer, ticks, durable=True):
    for tick in ticks:
        step = make_step(1, tick, SPEC)
        writer.add(RowFormat(SPEC).pack(step), list(step.observation.images.values()), durable)


def save(writer):
    writer.save("long", json.dumps({"ticks": writer.ticks}))


def kept_ticks(root, index=1):
    """The length of an episode, once the dataset has passed its check and matches what was recorded."""
    dataset = Dataset(root)
    assert audit(dataset).damage == []
    if len(dataset) == index:
        return 0
    assert len(dataset) == index + 1
    ticks = range(dataset.episodes[index].length)
    assert dataset.episodes[index].result["ticks"] == len(ticks)
    sent = np.float32([make_step(1, tick, SPEC).sent for tick in ticks])
    assert np.array_equal(dataset.columns(index)["action"], sent)
    for tick, frame in zip(ticks, dataset.frames(index, "front"), strict=True):
        assert_same_image(frame, image(SPEC.cameras[0], 1, tick))
    return len(ticks)


def names(root):
    return sorted(str(path.relative_to(root)) for path in contents(root))


@pytest.fixture
def root(tmp_path):
    return write_dataset(tmp_path / "live", [0], SPEC)


@pytest.fixture
def writer(root):
    with claim(root, SPEC, resume=True):
        yield Writer(root, SPEC)


def instants(root, writer, ending):
    """Copies of the dataset as a crash would leave it, through two saves and a "commit" or a "discard"."""
    copies, last = [], {}

    def copy(descriptor):
        nonlocal last
        now = {path: data for path, data in contents(root).items() if path.suffix != ".tmp"}
        if now != last:
            copies.append(shutil.copytree(root, root.with_name(f"instant-{len(copies)}")))
            last = now

    with patch.object(os, "fsync", copy):
        for ticks in (range(4), range(4, 16)):
            add(writer, ticks)
            save(writer)
        add(writer, [16])
        writer.commit("long", '{"ticks": 17}') if ending == "commit" else writer.discard()
    return copies


@pytest.mark.parametrize(("ending", "lengths"), [("commit", [0, 4, 16, 17]), ("discard", [0, 4, 16, 0])])
def test_it_is_valid_and_resumes_at_every_instant(root, writer, ending, lengths):
    seen, ordinary = [], names(root)
    for copy in instants(root, writer, ending):
        ticks = kept_ticks(copy)
        seen += [ticks] * (seen[-1:] != [ticks])
        with claim(copy, SPEC, resume=True), patch.object(os, "fsync"):
            Writer(copy, SPEC)
        assert kept_ticks(copy) == ticks
        assert len(names(copy)) == len(ordinary) + 3 * bool(ticks)
        assert json.loads((copy / "meta/policyloop.json").read_bytes())["format"] == 1
        assert Dataset(copy).columns(-1)["next.done"].tolist()[-2:] == [False, True]
    assert seen == lengths


def test_half_a_fragment_does_not_spoil_the_video(root, writer):
    video = root / "videos/observation.images.front/chunk-000/file-001.mp4"
    add(writer, range(5))
    save(writer)
    add(writer, range(5, 9))
    before = video.stat().st_size
    with patch.object(os, "fsync", side_effect=OSError(5, "Failed")), pytest.raises(OSError, match="mp4"):
        save(writer)
    content = video.read_bytes()
    for size in (*range(before, before + 12), before + 40, before + 90, len(content)):
        video.write_bytes(content[:size])
        assert kept_ticks(root) == 5


def test_once_committed_it_is_like_any_other_episode(tmp_path, root, writer):
    plain = Writer(other := shutil.copytree(root, tmp_path / "plain"), SPEC)
    add(plain, range(25), durable=False)
    for ticks in (range(1), range(1, 14), range(14, 25)):
        add(writer, ticks)
        save(writer)
    for each in (writer, plain):
        each.commit("long", '{"ticks": 25}')
        each.finish()
    assert kept_ticks(root) == 25
    assert names(root) == names(other)
    for name in names(root):
        if name.endswith(".mp4"):
            assert b"moof" not in (root / name).read_bytes()
        else:
            assert (root / name).read_bytes() == (other / name).read_bytes(), name


def test_discarding_leaves_nothing(root, writer):
    before = contents(root)
    for ticks in (range(3), range(3, 6)):
        add(writer, ticks)
        save(writer)
    writer.discard()
    writer.finish()
    assert contents(root) == before


def test_a_save_rewrites_no_earlier_frame_or_row_and_a_copy_is_whole(tmp_path, root, writer):
    add(writer, range(5))
    save(writer)
    earlier = {path: (path.stat().st_ino, data) for path, data in contents(root).items()}
    add(writer, range(5, 9))
    save(writer)
    for path, (inode, data) in earlier.items():
        if path.relative_to(root).parts[0] != "meta":
            assert path.stat().st_ino == inode
            assert path.read_bytes().startswith(data)
    copy_episodes({Dataset(root): [1]}, tmp_path / "copy")
    assert kept_ticks(tmp_path / "copy", 0) == 9
    assert Dataset(tmp_path / "copy").columns(0)["next.done"].tolist() == [False] * 8 + [True]


def play(recorder, ticks):
    for tick in ticks:
        recorder.add(make_step(1, tick, SPEC))


def wait_until_saved(root: Path, ticks):
    deadline = time.monotonic() + 120
    while json.loads((root / "meta/info.json").read_bytes())["total_frames"] < ticks:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_pause_is_saved_and_a_full_disk_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder_module, "SAVE_EVERY_S", 0.05)
    monkeypatch.setattr(recorder_module, "MAX_UNSAVED_S", 1000)
    with Recorder(tmp_path, SPEC, realtime=True) as recorder:
        recorder.begin("long", so_far=lambda: {"seed": 7})
        play(recorder, range(20))
        wait_until_saved(tmp_path, 20)
        limit = next(tmp_path.rglob("*.mp4")).stat().st_size + 50
        resource.prlimit(writer_pid(recorder), resource.RLIMIT_FSIZE, (limit, limit))
        with pytest.raises(RecordingFault, match="File too large"):
            play(recorder, range(20, 30))
            recorder.commit({})
            recorder.flush()
    assert kept_ticks(tmp_path, 0) == 20
    assert Dataset(tmp_path).episodes[0].result == {"seed": 7, "ticks": 20}


def test_a_stuck_writer_gets_one_warning_then_ends_the_episode_and_all_is_kept(tmp_path, monkeypatch, caplog):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(recorder_module, "time", clock)
    warnings = []
    with Recorder(tmp_path, SPEC, realtime=True) as recorder:
        recorder.begin("long", so_far=lambda: {"seconds": clock.now})
        os.kill(writer_pid(recorder), signal.SIGSTOP)
        try:
            with pytest.raises(RecordingFault, match="The last 10 s are not on disk"):
                for tick in range(100):
                    clock.now = float(tick)  # Seconds count, however few ticks they hold.
                    play(recorder, [tick])
                    warnings.append(len(caplog.records))
        finally:
            os.kill(writer_pid(recorder), signal.SIGCONT)
    assert warnings == [0] * 3 + [1] * 7
    assert caplog.records[0].levelno == logging.WARNING
    assert "3.0 s (4 ticks) behind" in caplog.text
    assert kept_ticks(tmp_path, 0) == 11
    assert Dataset(tmp_path).episodes[0].result == {"seconds": 10.0, "ticks": 11}
