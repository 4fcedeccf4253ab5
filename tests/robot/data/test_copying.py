import json
from dataclasses import replace

import av
import numpy as np
import pytest
from msgspec.structs import replace as replace_field

from policyloop import ActionKind, Channel, ConfigError, Dataset, RecordingFault
from policyloop.robot.data import copying
from policyloop.robot.data.audit import audit
from policyloop.robot.data.copying import copy_episodes
from policyloop.robot.data.modality import modality
from policyloop.robot.data.selection import Criteria, select
from tests.robot.data import shared_files
from tests.robot.data.recordings import SPEC, check_dataset, contents, make_spec, steps, write_dataset
from tests.robot.data.shared_files import KEY, colour, write_shared_files

BLIND = make_spec(cameras=())


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return Dataset(write_dataset(tmp_path_factory.mktemp("source"), range(4)))


def packets(dataset, index):
    with av.open(str(dataset.clip(index, KEY).path)) as container:
        return [bytes(packet) for packet in container.demux() if packet.size]


@pytest.mark.parametrize("version", ["v3.0", "v2.1"])
def test_a_copy_keeps_values_results_units_and_compressed_frames(source, tmp_path, version):
    before, other = contents(source.root), Dataset(write_dataset(tmp_path / "other", [9]))
    copy_episodes({source: [1, 3], other: [0]}, out := tmp_path / "new/out", version)
    copy = Dataset(out)
    assert check_dataset(out, seeds=[1, 3, 9]) == 3
    assert (copy.spec, copy.info.codebase_version) == (SPEC, version)
    assert packets(copy, 1) == packets(source, 3)
    assert [copy.columns(index)["task_index"][0] for index in range(3)] == [0, 1, 2]
    assert not audit(copy).damage
    assert contents(source.root) == before

    stats = json.loads((out / "meta/stats.json").read_bytes())
    ticks = [step for seed in (1, 3, 9) for step in steps(seed)]
    assert stats["action"]["q10"] == pytest.approx(np.quantile([t.sent for t in ticks], 0.1, 0), abs=1e-6)
    pixels = np.array([step.observation.images["front"] for step in ticks]).reshape(-1, 3) / 255
    assert np.ravel(stats[KEY]["mean"]) == pytest.approx(pixels.mean(axis=0))


@pytest.mark.parametrize(
    ("codec", "keyframes", "encoded"),
    [("h264", shared_files.STARTS, 0), ("h264", [0], 2), ("libsvtav1", None, 1)],
    ids=["with B-frames", "one keyframe", "AV1 with a keyframe every other frame"],
)
def test_episodes_are_cut_out_of_shared_files(tmp_path, caplog, codec, keyframes, encoded):
    source = Dataset(write_shared_files(tmp_path / "source", codec, keyframes))
    copy_episodes({source: [1, 2] if codec == "h264" else [0, 1]}, tmp_path / "out")
    copy = Dataset(tmp_path / "out")
    assert caplog.text.count("encoded anew") == encoded
    for index, original in enumerate([1, 2] if codec == "h264" else [0, 1]):
        numbers = range(start := shared_files.STARTS[original], start + shared_files.LENGTHS[original])
        assert copy.columns(index)["action"].tolist() == [[number, -number] for number in numbers]
        assert np.array_equal(list(copy.frames(index, "still")), [colour(number) for number in numbers])
        error = np.array(list(copy.frames(index, "front")), int) - list(source.frames(original, "front"))
        assert np.abs(error).max() <= (4 if encoded else 0)
        assert copy.records[index]["operator"] == f"shift {original}"
    assert not copy.is_ours
    assert not audit(copy).damage


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rate_hz": 10}, "rate: 30 Hz against 10 Hz"),
        (
            {"action": (Channel("hip"), *BLIND.action[1:])},
            r"action channels: .*'shoulder_pan'.* against .*'hip'",
        ),
        ({"state": (Channel("shoulder_pan", "m"), *BLIND.state[1:])}, r"state units: .* against \['m'"),
        ({"action_kind": ActionKind.JOINT_DELTA}, "joint_position against joint_delta"),
        ({"cameras": [("top", 16, 16)]}, "only the second has observation.images.top"),
    ],
)
def test_a_merge_says_how_datasets_differ(tmp_path, changes, cause):
    specs = {"one": BLIND, "two": make_spec(**{"cameras": ()} | changes)}
    chosen = {Dataset(write_dataset(tmp_path / name, [0], spec)): [0] for name, spec in specs.items()}
    with pytest.raises(ConfigError, match=cause):
        copy_episodes(chosen, tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one", "two"]


def test_two_calibrations_merge_with_the_wider_limits(tmp_path):
    other = replace_field(BLIND, action=(Channel("shoulder_pan", low=-1, high=3), *BLIND.action[1:]))
    chosen = {
        Dataset(write_dataset(tmp_path / str(i), [0], spec)): [0] for i, spec in enumerate([BLIND, other])
    }
    copy_episodes(chosen, tmp_path / "out")
    assert Dataset(tmp_path / "out").spec.action[0] == Channel("shoulder_pan", low=-2, high=3)


def test_nothing_is_overwritten(source, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    for out, cause in [(tmp_path, "exists"), (notes, "exists"), (source.root / "data/x", "never changed")]:
        with pytest.raises(ConfigError, match=cause):
            copy_episodes({source: [0]}, out)
    with pytest.raises(RecordingFault, match="not empty"):  # Another program gets there first.
        copy_episodes(
            {source: [0]}, tmp_path / "out", on_episode=lambda: (tmp_path / "out/x").mkdir(parents=True)
        )
    assert contents(tmp_path) == {notes: b"mine"}


@pytest.mark.parametrize(
    ("error", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space"), RecordingFault)]
)
def test_a_copy_that_is_cut_short_leaves_nothing(source, tmp_path, monkeypatch, error, raised):
    def fail(*_):
        assert not (tmp_path / "out").exists()
        raise error

    monkeypatch.setattr(copying, "write_v30", fail)
    with pytest.raises(raised):
        copy_episodes({source: [0]}, tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("joints", "slices"),
    [
        ("pan lift gripper", {"single_arm": (0, 2), "gripper": (2, 3)}),
        (
            "left.pan left.lift left.gripper right.pan right.gripper",
            {"left_arm": (0, 2), "left_gripper": (2, 3), "right_arm": (3, 4), "right_gripper": (4, 5)},
        ),
    ],
)
def test_modality(source, joints, slices):
    found = modality(make_spec(action=tuple(map(Channel, joints.split()))), source.info)
    assert found["action"] == {name: {"start": start, "end": end} for name, (start, end) in slices.items()}
    assert found["video"]["front"] == {"original_key": KEY}


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Episode 1 has an alarm, 2 a takeover and 3 clipping. 0 and 2 succeed."""

    def change(episode, step):
        return replace(step, alarm=episode == 1, intervention=episode == 2, clipped=episode == 3)

    def result(episode):
        reason = ["success", "monitor", "success", "timeout"][episode]
        return {"success": reason == "success", "stop_reason": reason, "overruns": 0}

    spec = make_spec(cameras=(), rate_hz=10)
    return Dataset(write_dataset(tmp_path_factory.mktemp("varied"), range(4), spec, change, result))


@pytest.mark.parametrize(
    ("criteria", "kept"),
    [
        ({}, [0, 1, 2, 3]),
        ({"outcome": "success"}, [0, 2]),
        ({"outcome": "Failure"}, [1, 3]),
        ({"outcome": ["timeout", "success"], "intervention": False}, [0, 3]),
        ({"intervention": True}, [2]),
        ({"alarm": True}, [1]),
        ({"flagged": ["skew", "clipping"]}, [3]),
        ({"without": "any"}, [0, 1, 2]),
        ({"episodes": [0, "2-3"], "skip": 2}, [0, 3]),
        ({"episodes": 0}, [0]),
    ],
)
def test_selection(varied, criteria, kept):
    assert select(varied, Criteria(**criteria)) == (kept, [])


def test_what_a_foreign_dataset_does_not_record_is_not_guessed(tmp_path):
    dataset = Dataset(write_shared_files(tmp_path))
    for criteria in [{"outcome": "success"}, {"alarm": False}, {"intervention": False}, {"without": "skew"}]:
        with pytest.raises(ConfigError, match="holds no record"):
            select(dataset, Criteria(**criteria))
    kept, unjudged = select(dataset, Criteria(flagged="any"))
    assert (kept, unjudged) == ([0, 1, 2], ["stale", "repeated", "skew", "overruns", "stalls", "clipping"])
