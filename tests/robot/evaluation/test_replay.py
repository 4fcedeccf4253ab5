"""What a monitor is shown of a recording, and how its alarms are summed up."""

import json
from dataclasses import replace

import numpy as np
import pytest

from policyloop import Channel, Finding, Monitor, PolicySpec, Verdict
from policyloop.robot.control.binding import Binding
from policyloop.robot.data.playback import DatasetBackend
from policyloop.robot.evaluation.alarms import Alarm, EpisodeAlarms, find_alarms, report_alarms
from policyloop.robot.evaluation.replay import recordings
from tests.commands import in_process
from tests.robot.data.recordings import steps, write_dataset


class Witness(Monitor):
    def __init__(self, stop_at=None):
        self._stop_at = stop_at

    def reset(self):
        self.scenes, self.events = [], []

    def resume(self):
        self.events.append("resume")

    def check(self, scene):
        self.scenes.append(scene)
        self.events.append(scene.tick)
        self.notice = "The scene has drifted." if scene.tick == 2 else ""
        return Finding(Verdict.STOP if scene.tick == self._stop_at else Verdict.CONTINUE)


class Teller(Monitor):
    """Alarms at every tick, with the action that it was shown as the cause."""

    notice = "The scene has drifted."

    def check(self, scene):
        return Finding(Verdict.REPLAN, cause=json.dumps(scene.executed.tolist()))


class Fitted(Witness):
    def __init__(self, path, unit="rad"):
        super().__init__()
        self._unit = unit

    def attach(self, robot):
        joints = tuple(Channel(channel.name, self._unit) for channel in robot.action[:1])
        Binding(robot, PolicySpec(name="fitted", rate_hz=30, state=joints, action=robot.action, chunk_rows=1))


def watch(root, monitor):
    return find_alarms(monitor, next(recordings(DatasetBackend(root), range(1), None)))


def test_a_monitor_is_shown_what_made_the_video(tmp_path):
    found, recorded = watch(write_dataset(tmp_path, [0]), witness := Witness()), steps(0)
    sent = np.float32([step.sent for step in recorded])
    assert np.array_equal(witness.scenes[0].executed, np.float32(recorded[0].observation.state))
    assert np.array_equal([scene.executed for scene in witness.scenes[1:]], sent[:-1])
    assert np.array_equal(witness.scenes[3].upcoming, sent[3:])
    assert len(witness.scenes[0].upcoming) == 0, "The first tick was a stall."
    assert [scene.plan_age for scene in witness.scenes[:6]] == [0, 2, 3, 4, 5, 2]
    assert found.disturbances == [4]
    assert not any(scene.observation.disturbed for scene in witness.scenes), "That would give it away."
    assert found.notice == "The scene has drifted."


def test_a_monitor_resumes_after_a_takeover_and_after_its_own_stop(tmp_path):
    taken = write_dataset(
        tmp_path, [0], change=lambda _, step: replace(step, intervention=step.tick in (2, 3))
    )
    found = watch(taken, witness := Witness(stop_at=8))
    assert witness.events == [0, 1, "resume", 4, 5, 6, 7, 8, "resume", 9, 10]
    assert (found.watched_ticks, found.success) == (9, False)


def test_a_demonstration_is_watched_throughout(tmp_path):
    def teleoperated(_, step):
        return replace(step, intervention=step.tick > 0, chunk=-1)

    found = watch(write_dataset(tmp_path, [0], change=teleoperated), Witness())
    assert (found.watched_ticks, found.success) == (11, True)


@pytest.mark.parametrize(
    ("episodes", "result", "outcomes"),
    [
        ([0, 1], {}, [True, False]),  # From the column.
        ([1, 3], {}, [None, None]),  # Nobody filled the column in.
        ([0, 1], {"success": False, "stop_reason": "interrupted"}, [True, None]),
        ([0, 1], {"success": False, "stop_reason": "timeout", "judged": False}, [True, None]),
        ([0, 1], {"success": False, "stop_reason": "timeout"}, [True, False]),
    ],
)
def test_only_a_judged_episode_is_a_failure(tmp_path, episodes, result, outcomes):
    root = write_dataset(tmp_path, episodes, result=lambda episode: result if episode else {})
    assert [each.success for each in recordings(DatasetBackend(root), range(2), None)] == outcomes


def test_failures_are_flagged_by_an_alarm_before_the_last_tick():
    def episode(success, ticks, *alarms):
        return EpisodeAlarms(0, ticks, ticks, success, [], [Alarm(at, "stop", "") for at in alarms], None, "")

    failed = [episode(False, 100, *alarms) for alarms in ([10, 20], [30], [80], [99])]
    succeeded = [episode(True, 50), episode(True, 40, 5)]
    found = report_alarms([*failed, *succeeded, episode(None, 90, 1)], 30, 3).failures
    assert (found.failures_flagged.count, found.successes_flagged.count, found.flagged_early.count) == (
        3,
        1,
        2,
    )
    assert found.balanced_accuracy == (3 / 4 + 1 / 2) / 2
    assert found.ci95 == pytest.approx((0.322, 0.853), abs=0.001)
    assert (found.median_first_tick, found.median_first_share) == (30, 0.3)
    assert report_alarms(succeeded, 30, 3).failures is None


@pytest.mark.slow
def test_beside_a_policy_the_monitor_still_sees_the_recorded_actions(tmp_path):
    def gentle(_, step):
        state = np.full(3, 0.01 * step.tick)
        return replace(step, sent=state + 0.01, observation=replace(step.observation, state=state))

    root, out = write_dataset(tmp_path / "data", [0], change=gentle), tmp_path / "out"
    keys = "policy=replay", f"policy.path={root}", "mapping.channels.elbow.offset=0.25"
    monitor = f"monitor={{_target_: {__name__}.Teller}}"
    done = in_process("eval", "backend=dataset", f"backend.path={root}", *keys, monitor, f"out={out}")
    actions, alarms = (json.loads((out / name).read_text()) for name in ("actions.json", "alarms.json"))
    assert actions["joints"][1]["bias"] == pytest.approx(-0.25)
    shown = [json.loads(alarm["cause"])[1] for alarm in alarms["episodes"][0]["alarms"]]
    assert shown == pytest.approx(0.01 * np.arange(11))
    assert "The monitor's remark in episodes [0]: The scene has drifted." in done.stdout


def test_episodes_that_a_monitor_was_fitted_on_are_known_even_as_copies(tmp_path):
    root, copy = write_dataset(tmp_path / "data", range(4)), tmp_path / "copy"
    in_process("dataset", "filter", str(root), "episodes=0-1", f"out={copy}")
    (tmp_path / "config.yaml").write_text(f"dataset: {copy}")

    def printed(*words):
        monitor = f"monitor={{_target_: {__name__}.Fitted, path: {tmp_path}}}"
        keys = "backend=dataset", f"backend.path={root}", monitor, "max_ticks=2"
        return in_process(*words, *keys, cwd=tmp_path).stdout

    assert "was fitted on 1 of these 3 episodes" in printed("eval", "seed=1")
    assert "was fitted on 2 of these 4 episodes" in printed("study", "monitor")
    assert "fitted on" not in printed("eval", "seed=2")
    copy.rename(tmp_path / "moved")
    assert "It is not known whether" in printed("eval")


def test_a_clash_with_undeclared_units_names_the_keys(tmp_path):
    monitor = f"monitor={{_target_: {__name__}.Fitted, path: nowhere, unit: unknown}}"
    root = write_dataset(tmp_path / "data", [0])
    done = in_process("eval", "backend=dataset", f"backend.path={root}", monitor, cwd=tmp_path, status=2)
    assert "backend.units.joints" in done.stderr
