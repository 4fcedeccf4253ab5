"""Datasets that are shaped unlike ours are read, checked and copied."""

import io
import json

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from policyloop import Dataset
from policyloop.robot.data import tables
from policyloop.robot.data.audit import audit
from policyloop.robot.data.copying import copy_episodes
from policyloop.robot.data.playback import DatasetBackend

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
