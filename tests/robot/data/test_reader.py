import json
import shutil

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from policyloop import Camera, Channel, ConfigError, RobotSpec
from policyloop.policies.replay import ReplayPolicy
from policyloop.robot.control.binding import Binding
from policyloop.robot.data.reader import Dataset, Episode
from tests.robot.data.recordings import check_dataset, write_dataset

DATA = "data/chunk-000/file-000.parquet"
EPISODES = "meta/episodes/chunk-000/file-000.parquet"
VIDEO = "videos/observation.images.front/chunk-000/file-000.mp4"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("original"), range(2))


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "dataset")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes), encoding="utf-8-sig")


def colour(frame):
    return np.full((32, 48, 3), (20 + 10 * frame, 100, 200), np.uint8)


@pytest.fixture
def foreign(tmp_path):
    """Episodes of 7 and 13 frames that share their files, with a video camera and one kept in the table."""
    for path in (DATA, EPISODES, VIDEO):
        (tmp_path / path).parent.mkdir(parents=True)
    with av.open(str(tmp_path / VIDEO), "w") as container:
        stream = container.add_stream("h264", rate=10, options={"g": "5", "bf": "2"}, width=48, height=32)
        for frame in range(20):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(colour(frame), format="rgb24")))
        container.mux(stream.encode(None))
    pngs = [cv2.imencode(".png", colour(frame)[..., ::-1])[1].tobytes() for frame in range(20)]
    frames = {
        "episode_index": [0] * 7 + [1] * 13,
        "action": [[frame, -0.5] for frame in range(20)],
        "observation.state": np.arange(20.0),
        "observation.image": [{"bytes": png, "path": "unused.png"} for png in pngs],
    }
    pq.write_table(pa.table(frames), tmp_path / DATA, row_group_size=5)
    episodes = {"episode_index": [0, 1], "length": [7, 13], "tasks": [["push"], ["pull"]]}
    for prefix in ("data", "videos/observation.images.front"):
        episodes |= {f"{prefix}/chunk_index": [0, 0], f"{prefix}/file_index": [0, 0]}
    episodes["videos/observation.images.front/from_timestamp"] = [0.0, 0.7]
    pq.write_table(pa.table(episodes), tmp_path / EPISODES)
    features = {
        "action": {"dtype": "float64", "shape": [2], "names": {"motors": ["pan.pos", "lift.pos"]}},
        "observation.state": {"dtype": "float64", "shape": [1], "names": None},
        "observation.images.front": {"dtype": "video", "shape": [3, 32, 48]},
        "observation.image": {"dtype": "image", "shape": [32, 48, 3]},
    }
    info = {"codebase_version": "v3.0", "fps": 10, "total_episodes": 2, "features": features}
    (tmp_path / "meta/info.json").write_text(json.dumps(info))
    return tmp_path


def test_a_foreign_dataset_describes_its_robot(foreign):
    dataset = Dataset(foreign)
    assert dataset.spec.action == (Channel("pan", "unknown"), Channel("lift", "unknown"))
    assert dataset.spec.state == (Channel("joint_0", "unknown"),)
    assert dataset.spec.cameras == (Camera("front", 32, 48), Camera("image", 32, 48))
    assert dataset.episodes == [Episode(0, 7, "push", None), Episode(1, 13, "pull", None)]


def with_action_names(root, names):
    info = json.loads((root / "meta/info.json").read_bytes())
    info["features"]["action"]["names"] = names
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        *[
            (names, ["gripper", "pan"])
            for names in (
                ["gripper", "pan"],
                [["gripper.pos", "pan.pos"]],
                {"hand": ["gripper"], "arm": ["pan"]},
                {"pan.pos": 1, "gripper.pos": 0},
                {"motors": {"pan": 1.0, "gripper": "0"}},
                {"1": "pan", "0": "gripper"},
            )
        ],
        *[(names, ["joint_0", "joint_1"]) for names in (None, [], {"motors": None}, ["actions"])],
        (["gripper", "gripper"], ["gripper_0", "gripper_1"]),
    ],
)
def test_joint_names_are_read_in_every_form(foreign, caplog, names, expected):
    assert [channel.name for channel in Dataset(with_action_names(foreign, names)).spec.action] == expected
    assert not caplog.records


@pytest.mark.parametrize(
    "names",
    [
        ["gripper"],
        ["gripper", "pan", "lift"],
        ["gripper", None],
        {"gripper": 0, "pan": 0},
        {"gripper": 1, "pan": 2},
        {"gripper": "percent", "pan": "degrees"},
        {"gripper": 0, "arm": ["pan"]},
    ],
)
def test_names_that_cannot_be_understood_drive_no_joint(foreign, caplog, names):
    joints = (Channel("pan"), Channel("gripper"))
    robot = RobotSpec(name="arm", rate_hz=10, state=joints, action=joints)
    policy = ReplayPolicy(with_action_names(foreign, names))
    assert "cannot be matched to its 2 columns" in caplog.text
    with pytest.raises(ConfigError, match="unreadable_name_0"):
        Binding(robot, policy.declare(robot))


def test_replay_drives_each_joint_from_the_column_of_its_name(foreign):
    joints = (Channel("pan"), Channel("gripper"))
    robot = RobotSpec(name="arm", rate_hz=10, state=joints, action=joints)
    policy = ReplayPolicy(with_action_names(foreign, {"pan": 1, "gripper": 0}))
    rows = Binding(robot, policy.declare(robot)).to_robot(np.array([[0.9, 0.1]]), np.zeros(2))
    assert rows.tolist() == [[0.1, 0.9]]


@pytest.mark.parametrize(("index", "frames"), [(0, range(7)), (1, range(7, 20))])
def test_episodes_that_share_files_are_told_apart(foreign, index, frames):
    dataset = Dataset(foreign)
    columns = dataset.columns(index)
    assert set(columns) == {"episode_index", "action", "observation.state"}
    assert columns["action"].tolist() == [[frame, -0.5] for frame in frames]
    assert columns["observation.state"].tolist() == [[frame] for frame in frames]
    expected = np.array([colour(frame) for frame in frames], int)
    assert np.array_equal(list(dataset.frames(index, "image")), expected)
    assert np.abs(list(dataset.frames(index, "front")) - expected).max() <= 5


def test_a_run_folder_and_loosely_written_metadata(root):
    edit(root / "meta/info.json", fps=30.0, total_episodes="2", codebase_version="V3.0", extra=1)
    assert check_dataset(root.parent) == 2


def test_missing_datasets(tmp_path):
    with pytest.raises(ConfigError, match="no such folder"):
        Dataset(tmp_path / "typo")
    with pytest.raises(ConfigError, match=r"neither meta/info\.json"):
        Dataset(tmp_path)


def test_an_unknown_camera_lists_the_valid_ones(root):
    with pytest.raises(ConfigError, match="front, wrist"):
        Dataset(root).frames(0, "top")


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("info", {"codebase_version": "v1.6", "features": 1}, "v1.6, and only LeRobot v3.0"),
        ("info", {"total_episodes": 3}, "counts 3 episodes, and meta/episodes holds 2"),
        ("info", {"fps": 0}, r"info.json.*\$.fps"),
        ("info", {"data_path": "../elsewhere.parquet"}, "outside its folder"),
        ("info", {"data_path": "{chunk_index.__class__}"}, r"\{chunk_index.__class__\} is missing"),
        ("policyloop", {"format": 3, "spec": None}, "format 3.*Upgrade"),
    ],
)
def test_bad_metadata(root, file, changes, cause):
    edit(root / f"meta/{file}.json", **changes)
    with pytest.raises(ConfigError, match=cause):
        check_dataset(root)


@pytest.mark.parametrize("file", ["meta/info.json", DATA, EPISODES, VIDEO])
def test_a_cut_file_is_named(root, file):
    (root / file).write_bytes((root / file).read_bytes()[:300])
    with pytest.raises(ConfigError, match=file):
        check_dataset(root)


@pytest.mark.parametrize("file", ["meta/info.json", "meta/policyloop.json", DATA, EPISODES, VIDEO])
def test_links_out_of_the_folder_are_not_followed(root, original, file):
    (root / file).unlink()
    (root / file).symlink_to(original / file)
    with pytest.raises(ConfigError, match="outside its folder"):
        check_dataset(root)


def test_files_that_are_too_short_for_their_episode(root):
    for file in (DATA, VIDEO):
        shutil.copy(root / file, root / file.replace("file-000", "file-001"))
    with pytest.raises(ConfigError, match="0 frames of episode 1, not 12"):
        Dataset(root).columns(1)
    with pytest.raises(ConfigError, match=r"no frame at 0\.367 s"):
        list(Dataset(root).frames(1, "front"))
