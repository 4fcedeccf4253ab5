import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from policyloop.robot.cli.main import main
from tests.robot.data.recordings import check_dataset, make_spec, write_dataset

SPEC = make_spec(cameras=[("front", 32, 48)])
DATA = "data/chunk-000/file-00{}.parquet"
EPISODES = "meta/episodes/chunk-000/file-00{}.parquet"
VIDEO = "videos/observation.images.front/chunk-000/file-00{}.mp4"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("original"), range(3), SPEC)


@pytest.fixture
def root(original, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(original, tmp_path / "run/dataset")


@pytest.fixture
def dataset(root, capsys):
    def run(line, status=0):
        found, printed = main(["dataset", *line.split()]), capsys.readouterr()
        assert found == status, printed
        return " ".join((printed.out + printed.err).split())

    return run


def test_from_a_run_to_an_export(dataset, tmp_path):
    assert "kept 2 of 3 episodes [0,2]" in dataset("filter run outcome=success out=good")
    dataset("merge good run/dataset out=all")
    dataset("export all episodes=[1-3] out=v21")
    assert check_dataset(tmp_path / "v21", SPEC, seeds=[2, 0, 1]) == 3
    assert json.loads((tmp_path / "v21/meta/modality.json").read_bytes())["state"]["gripper"]["start"] == 2
    assert "No damage" in dataset("check v21")
    info = dataset("info v21")
    for text in ["v2.1", "3, with 36 frames", "2 success, 1 failure", "short: 3 [0-2]", "judged overruns"]:
        assert text in info


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Name a job"),
        ("infos run", "Did you mean 'info'"),
        ("filter run", "filter PATH out=NEW"),
        ("merge run out=new", "merge PATH PATH"),
        ("merge run run/dataset out=new", "named twice"),
        ("check typo", "no such folder"),
        ("filter run outcome=succes out=new", "Did you mean 'success'"),
        ("filter run episodes=[1-3] out=new", "no episode 1-3"),
        ("filter run skip=-1 out=new", "Cannot read the episode"),
        ("filter run intervention=true out=new", "No episode meets"),
        ("export run out=run", "never overwritten"),
    ],
)
def test_bad_input(dataset, tmp_path, line, message):
    assert message in dataset(line, status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def column(file, key, change):
    def damage(root):
        table = pq.read_table(root / file)
        values = pa.array(change(np.array(table[key].to_pylist())).tolist(), table[key].type)
        pq.write_table(table.set_column(table.column_names.index(key), key, values), root / file)

    return damage


def entry(file, *keys, value):
    def damage(root):
        node = content = json.loads((root / file).read_bytes())
        for key in keys[:-1]:
            node = node[key]
        node[keys[-1]] = value
        (root / file).write_text(json.dumps(content))

    return damage


def video(source, target):
    return lambda root: shutil.copy(root / VIDEO.format(source), root / VIDEO.format(target))


def missing(file):
    return lambda root: (root / file).unlink()


DAMAGE = {
    "no frame at 0.367 s": video(0, 1),
    "holds 13 frames, and its episodes have 12": video(2, 1),
    "file-001.mp4 is missing": missing(VIDEO.format(1)),
    "file-002.parquet is missing": missing(DATA.format(2)),
    "tasks.parquet is missing": missing("meta/tasks.parquet"),
    "stats.json: No such file": missing("meta/stats.json"),
    "episode 2 where 1 should be": column(EPISODES.format(1), "episode_index", lambda x: x + 1),
    "rows 12 to 23, not 11 to 23": column(EPISODES.format(1), "dataset_from_index", lambda x: x + 1),
    "frame_index is 5 where 4 should be": column(DATA.format(1), "frame_index", lambda x: x + (x > 3)),
    "Episode 2: index is 24 where 23": column(DATA.format(2), "index", lambda x: x + 1),
    "timestamp is not": column(DATA.format(0), "timestamp", lambda x: x + 0.002),
    "task_index 7": column(DATA.format(0), "task_index", lambda x: x + 7),
    "action is not finite in 11": column(DATA.format(0), "action", lambda x: x * [1, np.nan, 1]),
    "counts 35 frames": entry("meta/info.json", "total_frames", value=35),
    "wrong std of action": entry("meta/stats.json", "action", "std", 1, value=1.5),
    "wrong q99 of action": entry("meta/stats.json", "action", "q99", 0, value=0.5),
    "no usable statistics of action": entry("meta/stats.json", "action", value=None),
    "wrong mean of observation.images": entry(
        "meta/stats.json", "observation.images.front", "mean", 0, value=[[0.9]]
    ),
    "outside its folder": entry("meta/info.json", "video_path", value="../{video_key}.mp4"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_check_finds_damage(dataset, root, message):
    DAMAGE[message](root)
    assert message in dataset("check run", status=1)


def test_a_damaged_episode_stops_a_copy_and_can_be_skipped(dataset, root, tmp_path):
    video(0, 1)(root)
    assert "file-001.mp4 is damaged" in dataset("export run out=new", status=2)
    dataset("filter run skip=1 out=new")
    assert check_dataset(tmp_path / "new", SPEC, seeds=[0, 2]) == 2


@pytest.mark.parametrize("key", ["data_path", "video_path"])
def test_v21_paths_stay_in_the_folder(dataset, tmp_path, key):
    dataset("export run out=v21")
    shutil.copytree(tmp_path / "v21", tmp_path / "beside")
    template = json.loads((tmp_path / "v21/meta/info.json").read_bytes())[key]
    entry("meta/info.json", key, value=f"../beside/{template}")(tmp_path / "v21")
    assert "outside its folder" in dataset("filter v21 out=new", status=2)
