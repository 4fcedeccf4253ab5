"""`study monitor` and `eval backend=dataset` on small recordings, with monitors whose answers are known."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest

from policyloop.robot.evaluation import replay
from policyloop.robot.evaluation.studies import contact_sheet
from policyloop.robot.evaluation.studies.objects import find_object, follow, moved
from tests.commands import in_process
from tests.robot.data.recordings import length, make_spec, write_dataset

SPEC = make_spec(cameras=(("front", 72, 96), ("wrist", 48, 64)))
KINDS = ["object moved", "camera bumped", "camera covered", "light changed"]
MONITORS = """
import numpy as np
from policyloop import Finding, Verdict

history = []


def _differs(scene, features, lag=1):
    del history[scene.tick :]
    history.append({name: features(image + 1.0) for name, image in scene.observation.images.items()})
    if scene.tick < lag:
        return Finding()
    before, after = history[-lag - 1], history[-lag]
    surprise = {name: np.abs(after[name] - before[name]).max(2) / 0.15 for name in after}
    score = max(cells.max() for cells in surprise.values())
    return Finding(Verdict.REPLAN if score > 1 else Verdict.CONTINUE, score, surprise=surprise)


def _exposure_free(image):
    return image / np.median(image)


def sharp(scene):
    return _differs(scene, lambda image: _exposure_free(image) / 3)


def jumpy(scene):
    return _differs(scene, np.log)


def slow(scene):
    return _differs(scene, np.log, lag=3)


def blind(scene):
    return Verdict.CONTINUE


def always(scene):
    return Verdict.REPLAN


def at_four(scene):
    return Finding(Verdict.REPLAN, cause="Four.") if scene.tick == 4 else Verdict.CONTINUE


def broken(scene):
    raise ValueError("oops")
"""


def picture(height, width, at=(0.4, 0.4)):
    """A red square on a grey table."""
    pixels = np.full((height, width, 3), 120, np.uint8)
    top, left = int(at[0] * height), int(at[1] * width)
    pixels[top : top + 12, left : left + 12] = (190, 30, 30)
    return pixels


def write(root, episodes, draw=picture, disturbed=None, **options):
    def change(episode, step):
        images = {camera.name: draw(camera.height, camera.width) for camera in SPEC.cameras}
        is_disturbed = step.tick in (disturbed or {}).get(episode, ())
        return replace(step, observation=replace(step.observation, images=images, disturbed=is_disturbed))

    options.setdefault("result", lambda _: {"success": True})
    return write_dataset(root, episodes, SPEC, change, **options)


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    return write(tmp_path_factory.mktemp("calm") / "data", range(6))


def arguments(folder, recording, monitor):
    (folder / "monitors.py").write_text(MONITORS)
    target = f"monitor.target={folder / 'monitors.py'}:{monitor}"
    return "backend=dataset", f"backend.path={recording}", "monitor=python", target


@pytest.fixture
def study(tmp_path, calm, monkeypatch):
    def run(monitor, *keys, recording=calm, sheet=False):
        if not sheet:  # It takes longer than the study.
            monkeypatch.setattr(contact_sheet, "draw", lambda *_: None)
        run.out = tmp_path / f"out-{len(list(tmp_path.iterdir()))}"
        done = in_process(
            "study", "monitor", *arguments(tmp_path, recording, monitor), *keys, f"out={run.out}"
        )
        run.printed = " ".join(done.stdout.split())
        return json.loads((run.out / "monitor.json").read_text())

    return run


def counts(found, key="flagged"):
    assert [score["kind"] for score in found["edits"]] == KINDS
    return [score[key]["count"] for score in found["edits"]]


def test_a_good_monitor_flags_each_edit_but_the_light(study):
    found = study("sharp", sheet=True)
    assert counts(found) == [6, 6, 6, 0]
    assert counts(found, "by_chance") == [0, 0, 0, 0]
    assert [score["median_delay"] for score in found["edits"]] == [0, 0, 0, None]
    assert found["edits"][-1]["new_alarm"]["count"] == found["recorded"]["calm"]["alarms"] == 0
    assert "object moved │ 6/6 = 100% (61-100%)" in study.printed
    sheet = np.asarray(PIL.Image.open(study.out / "monitor.png").convert("RGB")).astype(int)
    assert (sheet[..., 2] - sheet[..., 1] > 100).any(), "The surprise is drawn in magenta."


def test_a_blind_monitor_flags_nothing(study):
    assert counts(study("blind")) == [0, 0, 0, 0]


def test_a_monitor_that_always_alarms_is_shown_to_be_chance(study):
    found = study("always")
    assert counts(found) == counts(found, "by_chance") == [6, 6, 6, 6]
    assert found["edits"][-1]["new_alarm"]["count"] == 0
    assert found["recorded"]["calm"]["per_minute"] == pytest.approx(30 * 60)


def test_a_late_alarm_counts_only_within_the_window_except_for_the_light(study):
    found = study("slow", "window=2")
    assert counts(found) == [6, 6, 6, 6]
    assert {score["median_delay"] for score in found["edits"]} == {2}
    found = study("slow", "window=1")
    assert counts(found) == [0, 0, 0, 0]
    light = [each for each in found["replays"] if each["kind"] == "light changed"]
    assert [each["new_alarm"] - each["tick"] for each in light] == [2] * 6


def test_edits_follow_their_seed_and_not_the_choice_of_episodes(study, monkeypatch):
    whole = study("jumpy")["replays"]
    assert all(
        length(each["episode"]) // 3 <= each["tick"] < 2 * length(each["episode"]) / 3 for each in whole
    )
    assert {each["camera"] for each in whole} == {"front", "wrist"}
    assert {each["gain"] for each in whole} == {None, 0.8, 1.2}
    for each in whole:
        if each["shift"]:
            size = (0.06 if each["kind"] == "object moved" else 0.05) * {"front": 96, "wrist": 64}[
                each["camera"]
            ]
            assert np.hypot(*each["shift"]) == pytest.approx(size, abs=0.71)
    assert study("jumpy", "edits.seed=1")["replays"] != whole
    monkeypatch.setattr(replay, "_MOST_KEPT_BYTES", 0)  # As for an episode too long to hold in memory.
    assert study("jumpy", "seed=2", "episodes=3")["replays"] == whole[8:20]


def test_all_episodes_are_replayed_by_default(study, tmp_path):
    found = study("blind", "max_ticks=2", recording=write(tmp_path / "many", range(21)))
    assert len(found["recorded"]["episodes"]) == 21
    assert "21 of 21 calm episodes are too short" in study.printed


def test_a_box_says_what_moves(study):
    keys = "episodes=2", "edits.camera=front"
    assert counts(study("sharp", *keys, "edits.object_box=[0.35,0.35,0.6,0.6]"))[0] == 2
    assert counts(study("sharp", *keys, "edits.object_box=[0.8,0.8,0.9,0.9]"))[0] == 0


def test_an_empty_scene_gets_no_object_edit_and_says_so(study, tmp_path):
    empty = write(tmp_path / "empty", range(2), lambda *size: np.full((*size, 3), 120, np.uint8))
    assert study("sharp", recording=empty)["edits"][0]["flagged"]["total"] == 0
    assert "No object was found in 2 episodes" in study.printed


def test_recorded_disturbances_and_failures_are_scored_and_are_not_calm(study, tmp_path):
    outcomes = lambda episode: {"success": episode not in (1, 2), "stop_reason": "timeout"}  # noqa: E731
    mixed = write(tmp_path / "mixed", range(5), disturbed={2: [2, 3], 3: [8]}, result=outcomes)
    found = study("at_four", recording=mixed)
    recorded = found["recorded"]
    assert {each["episode"] for each in found["replays"]} == {0, 4}
    assert (recorded["calm"]["with_alarm"]["total"], recorded["overall"]["with_alarm"]["total"]) == (2, 5)
    assert [recorded["disturbances"]["flagged"][key] for key in ("count", "total")] == [1, 2]
    assert recorded["disturbances"]["median_delay"] == 2
    assert recorded["failures"]["failures_flagged"]["total"] == 1
    assert "balanced accuracy │ 0.50" in study.printed


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("seed=6", "seed=6 is the first episode, and there are 6"),
        ("window=-1", "window"),
        ("windows=[3]", "belongs to `study errors`"),
        ("edits.light=20", "edits.light"),
        ("edits.camera=side", "front, wrist"),
        ("edits.camera_shift=0.001", "less than one of the picture's 64 pixels"),
        ("edits.object_box=[0.5,0,0.4,1]", "is empty"),
        ("edits.object_box=[10,10,50,50]", "edits.object_box"),
        ("edits.object_box=[0,0,1,1]", "with edits.camera"),
    ],
)
def test_bad_keys_are_refused_before_anything_is_written(calm, tmp_path, key, message):
    keys = *arguments(tmp_path, calm, "blind"), key, f"out={tmp_path / 'out'}"
    assert message in in_process("study", "monitor", *keys, status=2).stderr
    assert not (tmp_path / "out").exists()


def test_it_needs_a_recording_and_a_monitor(calm):
    assert "backend=dataset" in in_process("study", "monitor", "monitor=rules", status=2).stderr
    done = in_process("study", "monitor", "backend=dataset", f"backend.path={calm}", status=2)
    assert "Name the monitor" in done.stderr


def test_a_key_that_does_nothing_is_named(study):
    study("blind", "episodes=1", "disturbance=shove")
    assert "these do nothing: disturbance." in study.printed


def test_a_monitor_that_raises_stops_the_study(calm, tmp_path):
    done = in_process("study", "monitor", *arguments(tmp_path, calm, "broken"), cwd=tmp_path, status=1)
    assert "ValueError('oops') at tick 0" in done.stderr


@pytest.mark.slow
def test_it_imports_neither_torch_nor_mujoco(calm, tmp_path):
    words = ["study", "monitor", "backend=dataset", f"backend.path={calm}", "monitor=rules", "episodes=1"]
    program = (
        f"import sys; from policyloop.robot.cli.main import main; assert main({words}) == 0;"
        "assert not {'torch', 'mujoco'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, timeout=300)


@pytest.mark.parametrize("keys", [(), ("policy=none",)])
def test_eval_reports_alarms_without_a_policy(calm, tmp_path, keys):
    out = tmp_path / "out"
    done = in_process("eval", *arguments(tmp_path, calm, "at_four"), *keys, "seed=4", f"out={out}")
    found = json.loads((out / "alarms.json").read_text())
    assert [each["episode"] for each in found["episodes"]] == [4, 5]
    assert found["episodes"][0]["alarms"] == [{"tick": 4, "verdict": "replan", "cause": "Four."}]
    assert found["calm"]["per_minute"] == pytest.approx(2 / ((11 + 12) / 30 / 60))
    assert "0.1 s, replan: Four." in done.stdout
    assert "2/2 = 100% (34-100%)" in done.stdout


def test_the_object_is_the_whole_compact_thing_and_not_the_arm():
    image = np.full((120, 160, 3), 140, np.uint8)
    image[:70, 20:28] = image[62:70, 20:70] = (40, 90, 220)  # A blue arm that reaches in from the top.
    image[40:90, 100:125] = (220, 170, 30)  # A can, with a stronger lid and a finger across it.
    image[40:50, 100:125], image[68:73, 95:130] = (255, 200, 0), 140
    mask = find_object(image)
    assert mask[40:90, 100:125].all()
    assert mask.sum() < 1.5 * 50 * 25


def test_a_moved_object_leaves_the_table_behind_and_is_followed():
    before, after = picture(72, 96), picture(72, 96, at=(0.4, 0.43))
    mask = find_object(before)
    assert np.abs(moved(before, mask, (6, -4)).astype(int) - np.roll(before, (-4, 6), (0, 1))).max() <= 3
    assert np.array_equal(follow(mask, before, after), find_object(after))
