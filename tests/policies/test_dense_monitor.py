"""The shipped dense monitor on simulated episodes, as they are and with their pictures changed."""

import shutil
from dataclasses import replace
from functools import cache

import cv2
import msgspec
import numpy as np
import pytest

from policyloop import Camera, ConfigError, Scene, StopReason, Verdict, load_monitor, run_episode
from policyloop.policies.shipped import SHIPPED
from policyloop.robot.control.monitors import memory
from policyloop.sim.backend import SimBackend
from policyloop.sim.disturbances import Creep, Shove
from policyloop.sim.noise import NoisyBackend
from policyloop.sim.tasks.pick_place import PickPlace
from tests.fakes import Planned
from tests.policies.flow import shipped_policy

ONSET = 12


@cache
def calm_episode(size=(96, 96)):
    """The robot's spec, and what a monitor was shown at each tick."""
    scenes, executed = [], []

    def keep(step):
        seen = replace(step.observation, images=dict(step.observation.images))
        scenes.append(Scene(step.tick, seen, (executed or [seen.state])[-1], np.zeros((0, 6))))
        executed.append(step.sent)

    with SimBackend(PickPlace(), image_size=size) as backend:
        assert run_episode(backend, shipped_policy("pick_place"), seed=3, on_step=keep).success
        return backend.spec, scenes


def replay(monitor, edit=lambda tick, camera, image: image, size=(96, 96)):
    robot, scenes = calm_episode(size)
    monitor.attach(robot)
    monitor.reset()
    findings = []
    for scene in scenes:
        images = {
            name: edit(scene.tick, name, image.copy()) for name, image in scene.observation.images.items()
        }
        findings.append(monitor.check(replace(scene, observation=replace(scene.observation, images=images))))
    return findings


def alarms(findings):
    return [tick for tick, finding in enumerate(findings) if finding.verdict is not Verdict.CONTINUE]


def blob(x, y, radii=(4, 4), speed=0):
    """Puts a blue shape into the front camera from `ONSET` on."""

    def edit(tick, camera, image):
        if camera == "front" and tick >= ONSET:
            cv2.ellipse(image, (x, y + speed * (tick - ONSET)), radii, 0, 0, 360, (20, 40, 220), -1)
        return image

    return edit


def test_exposure_and_white_balance_may_jump_from_frame_to_frame():
    gains = np.random.default_rng(0).uniform(0.6, 1, (200, 3))
    flickering = replay(
        load_monitor("pick_place"), lambda tick, _, image: (image * gains[tick]).astype(np.uint8)
    )
    steady = replay(load_monitor("pick_place"))
    assert not alarms(flickering)
    assert [each.score for each in flickering[1:]] == pytest.approx(
        [each.score for each in steady[1:]], abs=0.1
    )


def test_something_new_is_reported_once_and_where_it_is():
    findings = replay(load_monitor("pick_place"), blob(24, 72))
    assert alarms(findings[: ONSET + 8]) == [ONSET]
    found = findings[ONSET]
    assert "the bottom left of 'front'" in found.cause
    rows, columns = np.nonzero(found.surprise["front"] > 1)
    assert (3 * columns.mean(), 3 * rows.mean()) == pytest.approx((24, 72), abs=3)
    assert found.surprise["wrist"].max() < 1


def test_what_passes_along_an_edge_is_ignored_until_it_reaches_in():
    assert not alarms(replay(load_monitor("pick_place"), blob(0, 10, radii=(10, 16), speed=2)))
    assert ONSET in alarms(replay(load_monitor("pick_place"), blob(0, 75, radii=(35, 8))))


@pytest.mark.parametrize("boxes", [[0.15, 0.65, 0.35, 0.85], [[0.9, 0.9, 1, 1], [0.15, 0.65, 0.35, 0.85]]])
def test_nothing_under_a_mask_changes_a_score(boxes):
    monitor = load_monitor("pick_place", mask={"front": boxes})
    hidden, calm = replay(monitor, blob(24, 72)), replay(monitor)
    assert not alarms(hidden)
    assert [each.score for each in hidden[1:]] == pytest.approx([each.score for each in calm[1:]], abs=0.02)
    assert np.isnan(hidden[ONSET].surprise["front"][24, 8])
    assert not np.isnan(hidden[ONSET].surprise["wrist"]).any()
    assert ONSET in alarms(replay(monitor, blob(60, 75)))


def test_a_whole_camera_may_be_masked():
    monitor = load_monitor("pick_place", mask={"front": [0, 0, 1, 1]})
    assert not alarms(
        replay(monitor, lambda tick, camera, image: image * (camera != "front" or tick < ONSET))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": {"fornt": [0, 0, 1, 1]}}, "Unknown camera in monitor.mask 'fornt'"),
        ({"mask": {"front": [0, 0, 40, 96]}}, "as shares of the picture"),
        ({"mask": {"front": [0.5, 0, 0.2, 1]}}, "left, top, right, bottom"),
        ({"mask": {"front": "door"}}, "left, top, right, bottom"),
        ({"mask": [0, 0, 0.2, 1]}, "must name cameras"),
        ({"mask": {"front": [0, 0, 1, 1], "wrist": [0, 0, 1, 1]}}, "would see nothing"),
        ({"false_alarms_per_minute": 0}, "false_alarms_per_minute"),
        ({"false_alarms_per_minute": 1, "false_alarm_rate": 0.2}, "not both"),
        ({"verdict": "halt"}, "replan, recover, operator, stop"),
        ({"replans": 1.5}, "whole number"),
        ({"replans": 2}, "needs a verdict"),
        ({"recalibrate": "yes"}, "true or false"),
        ({"recalibrate": True, "threshold": "rolling_median"}, "does not go with"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        load_monitor("pick_place", **options)


def test_a_released_monitor_says_which_options_need_a_new_one():
    with pytest.raises(ConfigError, match=r"monitor\.mask needs a dense monitor"):
        load_monitor("pick_place@0.1.0", mask={"front": [0, 0, 0.2, 1]})


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", b"cos\nsystem\n."])
def test_a_damaged_memory_is_named(tmp_path, content):
    folder = shutil.copytree(SHIPPED / "pick_place", tmp_path / "copy")
    (folder / memory.FILE).write_bytes(content)
    with pytest.raises(ConfigError, match=f"{memory.FILE} is missing or damaged"):
        load_monitor(folder)


def test_another_resolution_is_taken_and_another_aspect_ratio_only_on_request():
    assert not alarms(replay(load_monitor("pick_place"), size=(160, 160)))
    robot = calm_episode()[0]
    wide = msgspec.structs.replace(robot, cameras=(Camera("front", 480, 640), Camera("wrist", 720, 1280)))
    with pytest.raises(ConfigError, match="resize"):
        load_monitor("pick_place").attach(wide)
    load_monitor("pick_place", resize=True).attach(wide)


def test_fewer_alarms_a_minute_raise_the_threshold():
    limits = [
        replay(load_monitor("pick_place", false_alarms_per_minute=rate))[-1].threshold for rate in (6, 0.01)
    ]
    assert limits[0] < replay(load_monitor("pick_place"))[-1].threshold < limits[1]


def test_it_says_when_the_scene_has_drifted(caplog):
    monitor = load_monitor("pick_place")
    stripes = (np.arange(96)[:, None] // 12 % 2 * 140).astype(np.uint8)
    replay(monitor, lambda tick, camera, image: image - np.minimum(image, stripes * (camera == "front")))
    assert "The scene in 'front' has drifted" in monitor.notice
    assert caplog.text.count("has drifted") == 1
    replay(monitor)
    assert not monitor.notice


@pytest.mark.parametrize(("recalibrate", "success"), [(True, True), (True, False), (None, True)])
def test_only_successes_recalibrate_it_and_only_on_request(recalibrate, success):
    monitor, limits = load_monitor("pick_place", recalibrate=recalibrate), []
    for _ in range(9):
        limits.append(replay(monitor, blob(24, 72))[-1].threshold)
        monitor.end_episode(success)
    assert (limits[-1] > limits[0]) == bool(recalibrate and success)


def test_seeded_episodes_stay_independent_of_each_other():
    def scores(monitor):
        steps = []
        assert run_episode(backend, policy, seed=2, monitor=monitor, on_step=steps.append).success
        return [(step.monitor_score, step.monitor_threshold) for step in steps[1:]]

    policy, used = (
        shipped_policy("pick_place"),
        load_monitor("pick_place", false_alarm_rate=0.95, recalibrate=True),
    )
    with NoisyBackend(SimBackend(PickPlace(), Shove())) as backend:
        first, *later = (scores(used) for _ in range(3))
    assert later == [first, first]


@pytest.mark.parametrize(("disturbance", "ticks"), [(Shove(), 3), (Creep(), 15)])
def test_a_sudden_move_and_a_slow_one_are_seen_by_poor_cameras_in_a_dim_room(disturbance, ticks):
    policy, monitor = shipped_policy("pick_place"), load_monitor("pick_place")
    with NoisyBackend(SimBackend(PickPlace(), disturbance), brightness=0.8) as backend:
        results = [run_episode(backend, policy, seed=seed, monitor=monitor) for seed in range(6)]
    assert sum(each.success for each in results) >= 5
    delays = [np.subtract(each.alarm_ticks, each.disturbance_ticks[0]) for each in results]
    assert sum(((each >= 0) & (each <= ticks)).any() for each in delays) >= 5


def test_a_policy_that_closes_on_nothing_and_hovers_is_flagged():
    with SimBackend(PickPlace()) as backend:
        backend.reset(3)
        pose = backend.observe().state + np.array([0.5, 0, 0, 0, 0, -1])
        policy = Planned(lambda request: np.linspace(request.state, pose, 16), backend.spec)
        result = run_episode(backend, policy, seed=3, monitor="pick_place", max_ticks=90)
    assert any("not getting on" in cause for cause in result.alarm_causes)


@pytest.mark.parametrize(
    ("options", "verdict", "reason"),
    [
        ({"verdict": "recover"}, "recover", StopReason.SUCCESS),
        ({"verdict": "stop"}, "stop", StopReason.MONITOR),
        ({"verdict": "operator"}, "stop", StopReason.MONITOR),
        ({"verdict": "stop", "replans": 9}, "replan", StopReason.SUCCESS),
    ],
)
def test_an_alarm_has_the_verdict_that_was_asked_for(options, verdict, reason):
    steps, monitor = [], load_monitor("pick_place", **options)
    with SimBackend(PickPlace(), Shove()) as backend:
        result = run_episode(
            backend, shipped_policy("pick_place"), seed=1, monitor=monitor, on_step=steps.append
        )
    assert (result.alarm_causes[0].partition(":")[0], result.stop_reason) == (verdict, reason)
    assert any(step.calls_operator for step in steps) == (options["verdict"] == "operator")


def test_the_alarms_of_one_event_use_up_one_replan():
    def edit(tick, camera, image):
        return (
            blob(24 + 12 * np.clip(tick - ONSET, 0, 3).item(), 72)(tick, camera, image)
            if tick < 40
            else image // 99
        )

    findings = replay(load_monitor("pick_place", verdict="stop", replans=1), edit)
    assert [each.verdict for each in findings[ONSET : ONSET + 4]] == [Verdict.REPLAN] * 4
    assert Verdict.STOP in [each.verdict for each in findings]


def test_repeated_frames_are_no_alarm_while_a_frozen_camera_is():
    def held(ticks):
        kept = {}

        def edit(tick, camera, image):
            return kept.setdefault((camera, ONSET if ONSET <= tick <= ONSET + ticks else tick), image)

        return alarms(replay(load_monitor("pick_place"), edit))

    assert not held(3)
    assert held(40)
