import dataclasses
import json
import math
import os
import subprocess
import sys
import threading
from collections import UserDict

import numpy as np
import pytest

from policyloop import ActionKind, Channel, ConfigError, Observation, RecordingFault, Sensor, Step
from policyloop.robot.data import recorder as recorder_module
from policyloop.robot.data.reader import Dataset
from policyloop.robot.data.recorder import Recorder
from policyloop.robot.data.writer import claim
from tests.robot.data.recordings import (
    SPEC,
    check_dataset,
    contents,
    make_spec,
    make_step,
    record,
    record_dataset,
    steps,
    writer_pid,
)


def with_images(step, images):
    return dataclasses.replace(step, observation=dataclasses.replace(step.observation, images=images))


@pytest.mark.parametrize("realtime", [False, True])
def test_everything_recorded_reads_back(tmp_path, realtime):
    root = record_dataset(tmp_path / "my 数据", 3, realtime=realtime)
    assert check_dataset(root) == 3
    assert Dataset(root).spec == SPEC
    ticks = steps(2)
    expected = {
        "observation.state": np.float32([step.observation.state for step in ticks]),
        "action": np.float32([step.sent for step in ticks]),
        "next.success": [False] * 12 + [True],
        "next.done": [False] * 12 + [True],
        "next.terminated": [False] * 12 + [True],
        "next.truncated": [False] * 13,
        "next.reward": [0.0] * 13,
        "trace.extras": ["{}"] * 13,
        "trace.requested_action": np.float32([step.requested for step in ticks]),
        "trace.uncorrected_action": np.float32([step.requested for step in ticks]),
        "trace.capture_ns": [step.observation.capture_ns for step in ticks],
        "trace.disturbed": [step.observation.disturbed for step in ticks],
        "timestamp": np.float32(np.arange(13) / 30),
        "frame_index": np.arange(13),
        "episode_index": [2] * 13,
        "index": np.arange(23, 36),
        "task_index": [1] * 13,
    }
    for key in ("intervention", "trace.unreachable", "trace.repeated", "trace.skew_ns"):
        expected[key] = [0] * 13
    for name in ("monitor_threshold", "asked"):
        expected[f"trace.{name}"] = [getattr(step, name) for step in ticks]
    for name in ("chunk", "row", "observation_age", "monitor_score", "stalled", "clipped", "alarm"):
        expected[f"trace.{name}"] = [getattr(step, name) for step in ticks]
    np.testing.assert_equal(Dataset(root).columns(2), expected)


@pytest.mark.parametrize(
    "spec",
    [
        make_spec(cameras=(), rate_hz=1000),
        make_spec(cameras=[("odd", 33, 47)], rate_hz=7),
        make_spec(cameras=[("large and odd", 271, 481)]),
        make_spec(state=(), action=(Channel("slide", "m"),)),
    ],
    ids=["no cameras", "odd", "large and odd", "one channel"],
)
def test_unusual_robots(tmp_path, spec):
    record_dataset(tmp_path, 1, spec)
    record_dataset(tmp_path, 1, spec, resume=True)
    assert check_dataset(tmp_path, spec) == 2


def test_large_frames_keep_their_colours(tmp_path):
    spec, colour = make_spec(cameras=[("top", 720, 1280)]), np.uint8([200, 120, 40])
    with Recorder(tmp_path, spec) as recorder:
        recorder.begin("")
        recorder.add(with_images(make_step(0, 0, spec), {"top": np.broadcast_to(colour, (720, 1280, 3))}))
        recorder.commit({})
    (frame,) = Dataset(tmp_path).frames(0, "top")
    assert np.abs(frame.astype(int) - colour).max() <= 4


def test_actions_are_named_by_their_kind(tmp_path):
    record_dataset(tmp_path, 0, make_spec(action_kind=ActionKind.JOINT_VELOCITY))
    features = json.loads((tmp_path / "meta/info.json").read_bytes())["features"]
    assert features["observation.state"]["names"] == ["shoulder_pan.pos", "elbow.pos", "gripper.pos"]
    assert features["action"]["names"] == ["shoulder_pan.vel", "elbow.vel", "gripper.pos"]


def test_discarded_and_unfinished_episodes_leave_nothing(tmp_path):
    with Recorder(tmp_path, SPEC) as recorder:
        recorder.begin("dropped")
        recorder.add(make_step(7, 0))
        recorder.discard()
        record(recorder, 0)
        recorder.begin("unfinished")
        recorder.add(make_step(8, 0))
    assert check_dataset(tmp_path) == 1
    assert not list(tmp_path.rglob("file-001*"))


def test_stored_results_are_the_same_before_and_after_a_resume(tmp_path):
    with Recorder(tmp_path, SPEC) as recorder:
        recorder.begin("")
        recorder.add(make_step(0, 0))
        recorder.commit({"success": np.True_, "ticks": (1, 2), "score": math.nan, "note": "é\n" * 99_999})
        recorder.flush()
        assert recorder.stored == [{"success": True, "ticks": [1, 2], "score": None, "note": "é\n" * 99_999}]
    with Recorder(tmp_path, SPEC, resume=True) as resumed:
        assert resumed.stored == recorder.stored


def test_closing_gives_exact_quantiles_whatever_is_nan(tmp_path):
    spec, actions = make_spec(cameras=()), np.random.default_rng(0).normal(size=(2, 1500, 3))
    actions[1] += 10
    with Recorder(tmp_path, spec) as recorder:
        for episode in actions:
            recorder.begin("")
            for action in episode:
                observation = Observation(np.full(3, np.nan), {}, 0)
                recorder.add(Step(tick=0, observation=observation, requested=action * np.inf, sent=action))
            recorder.commit({})
    text = (tmp_path / "meta/stats.json").read_text()
    assert "null" not in text
    assert "NaN" not in text
    expected = np.quantile(actions.reshape(-1, 3), 0.5, axis=0)
    assert json.loads(text)["action"]["q50"] == pytest.approx(expected, abs=1e-5)


def test_a_resumed_dataset_equals_an_uninterrupted_one(tmp_path):
    whole, pieces = record_dataset(tmp_path / "whole", 3), record_dataset(tmp_path / "pieces", 1)
    record_dataset(pieces, 2, resume=True)
    for name in ("info.json", "stats.json", "tasks.parquet"):
        assert (pieces / "meta" / name).read_bytes() == (whole / "meta" / name).read_bytes()


def test_images_are_read_on_the_calling_thread(tmp_path):
    readers = []

    class Lazy(UserDict):
        def __getitem__(self, name):
            readers.append(threading.current_thread())
            return super().__getitem__(name)

    step = make_step(0, 0)
    with Recorder(tmp_path, SPEC) as recorder:
        recorder.begin("")
        recorder.add(with_images(step, Lazy(step.observation.images)))
        assert readers == [threading.current_thread()] * 2


def test_the_writer_is_out_of_reach_of_ctrl_c_and_leaves_nothing(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(scratch := tmp_path_factory.mktemp("t")))
    with Recorder(tmp_path, SPEC) as recorder:
        assert os.getsid(writer_pid(recorder)) != os.getsid(0)
        assert not list(scratch.iterdir())
    with pytest.raises(ProcessLookupError):
        os.kill(writer_pid(recorder), 0)


def test_the_loop_does_not_load_the_encoders(tmp_path):
    keys = ["eval", "policy=expert", "episodes=1", "max_ticks=2", f"out={tmp_path}"]
    check = f"import sys; from policyloop.robot.cli.main import main; assert main({keys}) == 0\n"
    check += "assert not {'av', 'pyarrow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-P", "-c", check], check=True)


def test_a_wrong_image_spoils_only_its_episode(tmp_path):
    with Recorder(tmp_path, SPEC) as recorder:
        record(recorder, 0)
        recorder.begin("")
        recorder.add(make_step(1, 0))
        with pytest.raises(RecordingFault, match=r"'front' gave uint8 \(9, 9, 3\)"):
            recorder.add(with_images(make_step(1, 1), {"front": np.zeros((9, 9, 3), np.uint8)}))
        with pytest.raises(RecordingFault):
            recorder.commit({})
    assert check_dataset(tmp_path) == 1


def test_calls_out_of_order_are_refused(tmp_path):
    with Recorder(tmp_path, SPEC) as recorder:
        with pytest.raises(RuntimeError, match="Call begin"):
            recorder.add(make_step(0, 0))
        recorder.begin("")
        with pytest.raises(RuntimeError, match="Commit or discard"):
            recorder.begin("")
        with pytest.raises(RuntimeError, match="without ticks"):
            recorder.commit({})
    with pytest.raises(RuntimeError, match="closed"):
        recorder.begin("")


@pytest.mark.parametrize(
    ("spec", "options", "cause"),
    [
        (make_spec(rate_hz=29.97), {}, "29.97 Hz.*30 Hz"),
        (make_spec(cameras=[("a/b", 8, 8), ("a_b", 8, 8)]), {}, "both the camera 'a/b' and the camera 'a_b'"),
        (
            make_spec(sensors=(Sensor("state", "force", (3,)),)),
            {},
            "the joints' state and the sensor 'state'",
        ),
        (make_spec(sensors=(Sensor("skin", "tactile", (2,) * 6),)), {}, "up to 5 axes.*'skin'"),
        (SPEC, {"video_crf": 52}, "from 1 .* to 51"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(tmp_path, spec, options, cause):
    with pytest.raises(ConfigError, match=cause):
        Recorder(tmp_path / "new", spec, **options)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("spec", "resume", "cause"),
    [
        (SPEC, False, "never overwritten.*resume=true"),
        (make_spec(rate_hz=15), True, "rate_hz was 30.0 and is now 15"),
        (make_spec(cameras=[("front", 96, 96)]), True, r"cameras was \['front', 'wrist'\]"),
        (make_spec(cameras=[("front", 96, 96), ("wrist", 48, 48)]), True, "wrist.width was 64"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, spec, resume, cause):
    before = contents(record_dataset(tmp_path, 1))
    with pytest.raises(ConfigError, match=cause):
        Recorder(tmp_path, spec, resume=resume)
    assert contents(tmp_path) == before


def test_folders_that_are_not_ours_are_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ConfigError, match="policyloop did not record it"):
        Recorder(tmp_path, SPEC, resume=True)
    with pytest.raises(ConfigError, match="Cannot record into"):
        Recorder(tmp_path / "notes.txt", SPEC)
    assert contents(tmp_path) == {tmp_path / "notes.txt": b"mine"}


def test_a_resume_never_deletes_more_than_a_crash_explains(tmp_path):
    info = record_dataset(tmp_path, 3) / "meta/info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"total_episodes": 1}))
    before = contents(tmp_path)
    with pytest.raises(ConfigError, match="more episodes than the 1"):
        Recorder(tmp_path, SPEC, resume=True)
    assert contents(tmp_path) == before


def test_a_folder_has_one_writer(tmp_path):
    with Recorder(tmp_path, SPEC) as recorder:
        with pytest.raises(ConfigError, match="Another run"):
            Recorder(tmp_path, SPEC)
        with pytest.raises(ConfigError, match="Another run"), claim(tmp_path, SPEC, resume=True, wait_s=0.1):
            pass
        record(recorder, 0)
    assert check_dataset(tmp_path) == 1


def test_a_resume_waits_for_the_previous_writer(tmp_path):
    previous = Recorder(tmp_path, SPEC)
    record(previous, 0)
    (closer := threading.Timer(1.0, previous.close)).start()
    with Recorder(tmp_path, SPEC, resume=True) as recorder:
        assert recorder.stored == [{"seed": 0}]
    closer.join()


def test_an_early_writer_serves_one_recorder_and_an_unused_one_is_ended(tmp_path, monkeypatch):
    started, start = [], recorder_module._start_writer
    monkeypatch.setattr(recorder_module, "_start_writer", lambda: started.append(start()) or started[-1])
    with recorder_module.writer_started_early():
        for count, name in enumerate(("early", "late"), 1):
            with Recorder(tmp_path / name, SPEC):
                assert len(started) == count
    with recorder_module.writer_started_early():
        assert started[2].process.poll() is None
    assert [child.process.poll() is None for child in started] == [False] * 3
