"""Recording sensors, changing tasks, rewards and extras."""

import json
import logging
from dataclasses import replace

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from msgspec import structs

from policyloop import ConfigError, EpisodeResult, RecordingFault, Sensor
from policyloop.robot.data import layout, tables, video
from policyloop.robot.data.audit import audit
from policyloop.robot.data.columns import RowFormat
from policyloop.robot.data.copying import copy_episodes
from policyloop.robot.data.encoded import EncodedStore, EpisodeEncoder
from policyloop.robot.data.reader import Dataset
from policyloop.robot.data.recorder import Recorder
from policyloop.robot.data.writer import Writer, claim
from policyloop.robot.errors import StopReason
from policyloop.robot.evaluation.results import summarise
from policyloop.robot.evaluation.snapshots import save_depth_snapshots
from tests.commands import in_process
from tests.robot.data import sensing
from tests.robot.data.sensing import DEPTH, SPEC, TICKS, TOP


def table(root, episode):
    return pq.read_table(root / layout.episode_file(layout.DATA_PATH, episode)).to_pydict()


def tasks(root, episode):
    listed = tables.read_tasks(root, layout.read_info(root))
    return [listed[index] for index in table(root, episode)["task_index"]]


def depth(root, episode, key, length=TICKS):
    clip = video.Clip(root / layout.episode_file(layout.VIDEO_PATH, episode, key), 0.0, length, 30)
    return np.array(list(video.decode_depth(clip, layout.read_info(root).features[key].info)))


def assert_whole(root, episode, length=TICKS):
    columns, ticks = table(root, episode), range(length)
    for name, key in sensing.COLUMNS.items():
        wanted = np.array([sensing.readings(episode, tick)[name] for tick in ticks])
        np.testing.assert_array_equal(columns[key], wanted.squeeze(), err_msg=key)
    for name, key in [("left/hand", DEPTH), ("top", TOP)]:
        found = depth(root, episode, key, length)
        wanted = np.array([sensing.metres(episode, tick, name) for tick in ticks])
        assert np.abs(found - wanted).max() < 0.0023
        np.testing.assert_array_equal(found == 0, wanted == 0)
    assert tasks(root, episode) == [sensing.task(episode, tick) for tick in ticks]
    record = tables.read_rows(root / layout.episode_file(layout.EPISODES_PATH, episode))[0]
    assert record["tasks"] == ["reach", f"lift {episode}", "place"]
    for tick, text in zip(ticks, columns["trace.extras"], strict=True):
        np.testing.assert_equal(json.loads(text), sensing.EXTRAS[tick // 4])
    assert columns["next.reward"] == [tick / 2 for tick in ticks]
    ends = [columns[f"next.{name}"] for name in ("done", "terminated", "truncated")]
    assert not np.any(np.array(ends)[:, :-1])
    assert [flags[-1] for flags in ends] == [True, episode == 0, episode != 0]


def by_writer(root):
    sensing.write(root, [0])
    sensing.write(root, [1])


def by_recorder(root, durable=False):
    with Recorder(root, SPEC, realtime=durable) as recorder:
        for episode in range(2):
            recorder.begin("", so_far=dict if durable else None)
            for tick in range(TICKS):
                recorder.add(sensing.step(episode, tick))
            recorder.commit({})


def by_durable_recorder(root):
    by_recorder(root, durable=True)


def by_worker(root):
    store, encoder = EncodedStore(root, SPEC), EpisodeEncoder()
    for episode in range(2):
        encoder.on_episode_start(SPEC, result := EpisodeResult(seed=episode))
        for tick in range(TICKS):
            encoder.on_step(sensing.step(episode, tick))
        encoder.on_episode_end(result, None)
        store.add(encoder.encoded, "{}")
    store.close()


@pytest.mark.parametrize(
    "route",
    [
        by_writer,
        by_worker,
        *(pytest.param(f, marks=pytest.mark.slow) for f in (by_recorder, by_durable_recorder)),
    ],
)
def test_every_route_records_all_of_a_step(tmp_path, route):
    route(tmp_path)
    for episode in range(2):
        assert_whole(tmp_path, episode)
    info = layout.read_info(tmp_path)
    assert info.total_tasks == 4
    assert info.features["action"].names == ["base/x.vel", "lift.delta", "elbow.pos", "gripper.pos"]
    skin = info.features["observation.skin"]
    assert (skin.dtype, skin.shape) == ("int16", (2, 5))
    assert layout.read_sidecar(tmp_path) == SPEC
    assert json.loads((tmp_path / layout.SIDECAR).read_text())["format"] == 2

    stats = json.loads((tmp_path / layout.STATS).read_text())
    ticks = [(episode, tick) for episode in range(2) for tick in range(TICKS)]
    metres = np.array([sensing.metres(*each, "left/hand") for each in ticks])
    for name, value in [("mean", metres.mean()), ("std", metres.std()), ("q50", np.median(metres))]:
        np.testing.assert_allclose(stats[DEPTH][name], [[[value]]], atol=0.004)
    gel = np.array([sensing.readings(*each)["gel_image"] for each in ticks])
    np.testing.assert_allclose(stats["observation.gel_img"]["mean"], gel.mean(axis=(0, 1, 2)))
    assert stats["observation.gel_img"]["count"] == stats[DEPTH]["count"] == [2 * TICKS]


def test_a_recording_reads_back_by_its_true_names_and_its_copy_is_whole(tmp_path):
    by_writer(root := tmp_path / "recorded")
    dataset = Dataset(root)
    assert next(dataset.frames(0, "left/hand")).shape == (24, 32, 3)
    assert audit(dataset).damage == []
    copy_episodes({dataset: [0]}, copy := tmp_path / "copy")
    assert audit(Dataset(copy)).damage == []
    sensing.write(copy, [1])
    for episode in range(2):
        assert_whole(copy, episode)
    assert audit(Dataset(copy)).damage == []


def test_a_long_episode_keeps_it_all_up_to_its_last_save(tmp_path):
    sensing.write(tmp_path, [0])
    with claim(tmp_path, SPEC, resume=True):
        writer = Writer(tmp_path, SPEC)
        for ticks in (range(3), range(3, 6), range(6, 11)):
            sensing.add(writer, [sensing.step(1, tick) for tick in ticks], durable=True)
            writer.save("unused", "{}")
        assert layout.read_info(tmp_path).total_tasks == 4
        assert len(depth(tmp_path, 1, DEPTH, 11)) == 11
        sensing.add(writer, [sensing.step(1, 11)], durable=True)
        writer.abandon()
    sensing.write(tmp_path, [2])
    assert_whole(tmp_path, 1, length=11)
    assert_whole(tmp_path, 2)


@pytest.mark.slow
def test_the_instruction_given_to_begin_holds_until_the_steps_change_theirs(tmp_path):
    with Recorder(tmp_path, SPEC) as recorder:
        for relabel in (True, False):
            recorder.begin("mine", relabel=relabel)
            for tick, text in enumerate(["scene's", "scene's", "other", None]):
                recorder.add(replace(sensing.step(0, tick), instruction=text))
            recorder.commit({})
    assert tasks(tmp_path, 0) == ["mine", "mine", "other", "mine"]
    assert tasks(tmp_path, 1) == ["scene's", "scene's", "other", "mine"]


def test_sensors_gained_since_a_dataset_began_are_left_out_aloud(tmp_path, caplog):
    before = structs.replace(SPEC, sensors=SPEC.sensors[3:4])
    features = layout.read_info(sensing.write(tmp_path, [0], before)).features
    sensing.write(tmp_path, [1])
    assert DEPTH in caplog.text and "observation.skin" in caplog.text and "left_wrist" not in caplog.text
    assert layout.read_info(tmp_path).features == features
    assert layout.read_sidecar(tmp_path) == before
    assert table(tmp_path, 1).keys() == table(tmp_path, 0).keys()
    assert [path.name for path in (tmp_path / "videos").iterdir()] == ["observation.images.left_hand"]


@pytest.mark.parametrize(
    ("sensors", "cause"),
    [
        ((), r"sensors was \['left/wrist'\] and is now \[\]"),
        ((Sensor("left/wrist", "force", (6,)),), "shape was"),
    ],
)
def test_a_sensor_that_is_gone_or_changed_refuses_a_resume(tmp_path, sensors, cause):
    sensing.write(tmp_path, [0], structs.replace(SPEC, sensors=SPEC.sensors[3:4]))
    with pytest.raises(ConfigError, match=cause):
        sensing.write(tmp_path, [1], structs.replace(SPEC, sensors=sensors))


@pytest.mark.parametrize(
    ("reading", "cause"),
    [
        (None, "no reading"),
        (np.zeros((5, 2)), r"float64 \(5, 2\)"),
        (np.full((2, 5), 1e6), "int16, cannot hold"),
    ],
)
def test_a_reading_that_does_not_fit_is_a_fault(reading, cause):
    step = sensing.step(0, 0)
    step.observation.sensors["skin"] = reading
    with pytest.raises(RecordingFault, match=f"'skin'.*{cause}"):
        RowFormat(SPEC).pack(step)


@pytest.mark.slow
def test_depth_beyond_the_range_is_reported_once(tmp_path, caplog):
    step = sensing.step(0, 0)
    step.observation.sensors["left/hand"][5] = 40
    with caplog.at_level(logging.WARNING), Recorder(tmp_path, SPEC) as recorder:
        for _ in range(2):
            recorder.begin("look")
            recorder.add(step)
            recorder.commit({})
    assert caplog.messages == [f"Depth beyond 10 m is stored as 10 m in {DEPTH}, as LeRobot does."]
    assert (depth(tmp_path, 0, DEPTH, 1)[0, 5] == 10).all()


@pytest.mark.parametrize("width", [16, 32, 65])
def test_depth_of_any_width_is_encoded_without_loss(tmp_path, width):
    scene = np.random.default_rng(0).uniform(0.1, 9, (40, 60)).repeat(3, 0).repeat(3, 1)
    frames = [scene[k : k + 16, k : k + width] for k in [*range(40, 0, -2), *range(0, 40, 2)]]
    draft = video.VideoDraft(tmp_path / "a.mp4", Sensor("pan", "depth", (16, width)), 30, None)
    for frame in frames:
        draft.add(frame)
    draft.publish()
    found = video.decode_depth(video.Clip(tmp_path / "a.mp4", 0, 40, 30), {"video.depth_min": 0})
    np.testing.assert_allclose(list(found), frames, atol=0.0023)


def test_the_mean_reward_counts_the_episodes_that_ran_to_their_end():
    ends = [(StopReason.SUCCESS, 3.0), (StopReason.TIMEOUT, -1.0), (StopReason.INTERRUPTED, 50.0)]
    assert summarise([EpisodeResult(seed=0, stop_reason=end, reward=r) for end, r in ends]).mean_reward == 1
    assert summarise([EpisodeResult(seed=0, stop_reason=StopReason.SUCCESS)]).mean_reward is None


def test_a_snapshot_shows_near_as_red_far_as_blue_and_no_reading_as_black(tmp_path):
    seen = sensing.step(0, 0).observation
    seen.sensors["top"] = np.repeat([0, 500, 1000, 2000], 4 * 72).reshape(16, 72, 1)
    seen.sensors["range"] = np.zeros((4, 4))
    lines = save_depth_snapshots(seen, SPEC.sensors, tmp_path)
    assert lines[1] == "Depth 'top' reads 0.50 to 2.00 m, in 75% of its pixels."
    assert "no reading" in lines[2] and (tmp_path / "left_hand_depth.png").exists()
    none, near, _, far = cv2.imread(str(tmp_path / "top_depth.png"))[40:110:20, 100]
    assert (none.max(), near.argmax(), far.argmax()) == (0, 2, 0)


SCENE = """<mujoco><worldbody><light pos="0 0 2"/><geom type="plane" size="1 1 0.1"/>
  <camera name="arm/top" pos="0 0 1" output="rgb depth"/>
  <body pos="0 0 0.2"><joint name="arm/j" range="-60 60"/><site name="s"/>
    <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.02"/></body></worldbody>
  <actuator><position joint="arm/j" kp="20" kv="1" ctrlrange="-1 1"/></actuator>
  <sensor><force name="arm/force" site="s"/></sensor></mujoco>"""
POLICY = "def turn(request):\n    return {'actions': [[0.8]] * 4, 'at': request.tick}\n"


@pytest.fixture
def scene_keys(tmp_path):
    (tmp_path / "scene.xml").write_text(SCENE)
    (tmp_path / "policy.py").write_text(POLICY)
    return [
        f"backend.model={tmp_path}/scene.xml",
        "policy=python",
        f"policy.target={tmp_path}/policy.py:turn",
    ]


@pytest.mark.slow
def test_workers_record_the_sensors_and_extras_of_a_serial_run(tmp_path, scene_keys):
    found = []
    for workers in (1, 2):
        out = tmp_path / str(workers)
        in_process("eval", *scene_keys, "episodes=2", "max_ticks=8", f"workers={workers}", f"out={out}")
        columns, key = table(out / "dataset", 1), "observation.images.arm_top_depth"
        found.append(
            [depth(out / "dataset", 1, key, 8), columns["observation.arm_force"], columns["trace.extras"]]
        )
    np.testing.assert_equal(*found)
    metres, force, extras = found[0]
    assert np.abs(metres[-1] - metres[0]).max() > 0.15 and np.ptp(force, axis=0).max() > 0.1
    assert (extras[0], extras[-1]) == ('{"at":0}', '{"at":6}')


@pytest.mark.slow
def test_check_shows_depth_and_lists_the_sensors(tmp_path, scene_keys):
    shown = in_process("check", *scene_keys, f"out={tmp_path / 'check'}").stdout
    assert "Depth 'arm/top' reads 0.78 to 1.00 m" in shown and "sensor arm/force: force in N" in shown
    assert sorted(path.name for path in tmp_path.glob("check/*.png")) == ["arm_top.png", "arm_top_depth.png"]
