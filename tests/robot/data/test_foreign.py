"""Datasets that are shaped unlike ours are read, checked and copied."""

import io
import json

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from policyloop import Dataset
from policyloop.policies.replay import ReplayPolicy
from policyloop.robot.data import tables
from policyloop.robot.data.audit import audit
from policyloop.robot.data.copying import copy_episodes
from policyloop.robot.data.playback import DatasetBackend
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import ActionKind, Channel, RobotSpec

DEPTH = "observation.images.depth"


def tiff(millimetres):
    PIL.Image.fromarray(np.full((4, 6), millimetres, np.uint16)).save(file := io.BytesIO(), "TIFF")
    return {"bytes": file.getvalue(), "path": None}


def write(root, state="state", action="actions", joints=("pan", "lift"), robot="arm"):
    """One episode of three frames in GR00T's layout, with no list of its tasks and no frame_index."""
    rows = [[frame + {"pan": 0.0, "lift": 10.0}[joint] for joint in joints] for frame in range(3)]
    numbers = {"episode_index": [0] * 3, "index": [0, 1, 2], "task_index": [1, 1, 0]}
    numbers["annotation.human.validity"] = [2] * 3
    others = {state: rows, action: rows, "timestamp": [0.0, 0.1, 0.2], "next.reward": [1.0, 2.0, 3.0]}
    others |= {"observation.tactile": np.arange(18.0).reshape(3, 2, 3).tolist(), "note": list("abc")}
    others[DEPTH] = [tiff(800), tiff(900), tiff(1000)]
    (root / "data").mkdir(parents=True)
    pq.write_table(pa.table(numbers | others), root / "data/0.parquet")
    features = {key: {"dtype": "int64", "shape": [1]} for key in numbers}
    features |= {key: {"dtype": "float64", "shape": [1]} for key in ("timestamp", "next.reward")}
    features |= {key: {"dtype": "float64", "shape": [2], "names": joints} for key in (state, action)}
    features["observation.tactile"] = {"dtype": "float64", "shape": [2, 3], "unit": "kPa"}
    features["note"] = {"dtype": "string", "shape": [1]}
    features[DEPTH] = {"dtype": "image", "shape": [4, 6, 1], "video_info": {"video.is_depth_map": True}}
    tasks = [{"task_index": index, "task": task} for index, task in enumerate(["lift", "reach", "valid"])]
    tables.write_lines(root / "meta/tasks.jsonl", tasks)
    tables.write_lines(root / "meta/episodes.jsonl", [{"episode_index": 0, "length": 3}])
    info = {"codebase_version": "v2.0", "fps": 10.0, "total_episodes": 1, "total_frames": 3, "lab": "B"}
    info |= {"robot_type": robot, "data_path": "data/{episode_index}.parquet", "features": features}
    (root / "meta/info.json").write_text(json.dumps(info))
    (root / "meta/modality.json").write_text('{"state": {}}')
    return root


@pytest.mark.parametrize(
    ("state", "columns"), [("state", None), ("observation.qpos", None), ("q", {"state": "q"})]
)
def test_playback_gives_the_state_sensors_tasks_and_rewards(tmp_path, state, columns):
    backend = DatasetBackend(write(tmp_path, state), columns=columns)
    assert (backend.instruction, backend.observe().reward) == ("reach", None)
    backend.act(np.zeros(2))
    backend.act(np.zeros(2))
    seen = backend.observe()
    assert (seen.state.tolist(), seen.instruction, seen.reward) == ([2, 12], "lift", 2)
    assert np.array_equal(seen.sensors["depth"], np.ones((4, 6)))
    assert seen.sensors["tactile"].tolist() == [[12, 13, 14], [15, 16, 17]]


@pytest.mark.parametrize("version", ["v3.0", "v2.1"])
def test_a_copy_keeps_what_it_does_not_understand(tmp_path, version):
    source = Dataset(write(tmp_path / "source"))
    copy_episodes({source: [0]}, out := tmp_path / "copy", version)
    assert audit(source).damage == audit(Dataset(out)).damage == []
    info, stats = (json.loads((out / f"meta/{name}.json").read_bytes()) for name in ("info", "stats"))
    assert (info["lab"], info["features"]["observation.tactile"]["unit"]) == ("B", "kPa")
    assert (out / "meta/modality.json").read_text() == '{"state": {}}'
    assert tables.read_tasks(out, Dataset(out).info) == {0: "lift", 1: "reach", 2: "valid"}
    assert stats[DEPTH]["mean"] == [[[pytest.approx(900)]]]
    assert stats["observation.tactile"]["mean"] == [7.5, 8.5, 9.5]
    stats[DEPTH]["mean"] = [[[0.158]]] * 3
    (out / "meta/stats.json").write_text(json.dumps(stats))
    assert f"wrong mean of {DEPTH}" in audit(Dataset(out)).damage[0]


def test_a_merge_matches_columns_by_name(tmp_path):
    first = Dataset(write(tmp_path / "first"))
    second = Dataset(write(tmp_path / "second", "observation.state", "action", ("lift", "pan"), "renamed"))
    copy_episodes({first: [0], second: [0]}, tmp_path / "out")
    merged = Dataset(tmp_path / "out")
    assert merged.columns(1)["actions"].tolist() == [[0, 10], [1, 11], [2, 12]]
    assert (merged.spec.name, audit(merged).damage) == ("arm", [])


def with_parts(root, order=("arm", "hand"), joints=("pan", "lift"), **arm):
    parts = {name: {"start": at, "end": at + 1} for at, name in enumerate(order)}
    parts["arm"] |= arm
    (write(root, joints=joints) / "meta/modality.json").write_text(json.dumps({"action": parts}))
    return root


@pytest.mark.parametrize(
    ("changes", "difference"),
    [({"order": ("hand", "arm")}, r"actions\[lift\]"), ({"absolute": False}, r".*not absolute")],
)
def test_a_merge_refuses_parts_that_contradict(tmp_path, changes, difference):
    sources = [with_parts(tmp_path / "first"), with_parts(tmp_path / "second", **changes)]
    with pytest.raises(ConfigError, match=rf"action.arm: actions\[pan\] \(absolute\) against {difference}"):
        copy_episodes({Dataset(root): [0] for root in sources}, tmp_path / "out")


def test_a_merge_compares_parts_by_their_columns_names(tmp_path):
    first = Dataset(with_parts(tmp_path / "first"))
    second = Dataset(with_parts(tmp_path / "second", ("hand", "arm"), ("lift", "pan"), absolute=True))
    copy_episodes({first: [0], second: [0]}, tmp_path / "out")
    assert len(Dataset(tmp_path / "out")) == 2
    relative = Dataset(with_parts(tmp_path / "relative", absolute=False))
    with pytest.raises(ConfigError, match="not stated against"):
        copy_episodes({Dataset(write(tmp_path / "silent")): [0], relative: [0]}, tmp_path / "refused")


@pytest.mark.parametrize(
    ("absolute", "key", "kinds"),
    [
        (False, None, ("joint_delta", "joint_position")),
        (False, "joint_velocity", ("joint_velocity", "joint_position")),
        (True, "joint_delta", ("joint_delta", "joint_delta")),
        (True, None, ("joint_position", "joint_position")),
    ],
)
def test_the_action_kind_is_the_files_or_the_users(tmp_path, absolute, key, kinds):
    root, joints = with_parts(tmp_path, absolute=absolute), (Channel("pan"), Channel("lift"))
    robot = RobotSpec(name="arm", rate_hz=10, state=joints, action=joints)
    assert DatasetBackend(root, action_kind=key).spec.action_kinds == kinds
    assert ReplayPolicy(root, action_kind=key).declare(robot).action_kinds == kinds


@pytest.mark.parametrize(("key", "cause"), [(ActionKind.EE_POSE, "not absolute"), ("delta", "joint_delta")])
def test_a_wrong_action_kind_is_refused(tmp_path, key, cause):
    with pytest.raises(ConfigError, match=cause):
        DatasetBackend(with_parts(tmp_path, absolute=False), action_kind=key)


def test_a_copy_declares_the_columns_that_it_has(tmp_path):
    def redeclare(root, added, *dropped):
        info = json.loads((root / "meta/info.json").read_bytes())
        info["features"] = {key: each for key, each in info["features"].items() if key not in dropped} | added
        (root / "meta/info.json").write_text(json.dumps(info))
        return Dataset(root)

    absent = {"absent": {"dtype": "int64", "shape": [1]}}
    source = redeclare(write(tmp_path / "source"), absent, "observation.tactile", "note")
    copy_episodes({source: [0]}, out := tmp_path / "copy")
    features = Dataset(out).info.features
    assert (features["observation.tactile"].shape, features["note"].dtype) == ((2, 3), "string")
    assert audit(source).damage == audit(Dataset(out)).damage == []
    assert "note is not declared" in audit(redeclare(out, {}, "note")).damage[0]
