"""The configured monitors, watching the shipped policy in the simulator."""

import json

import numpy as np
import pytest

from policyloop import ConfigError, Monitor, StopReason, Verdict, run_episode
from policyloop.robot.config.compose import build, compose
from policyloop.sim.kinematics import MujocoKinematics
from tests.commands import in_process, policyloop, results
from tests.fakes import Planned
from tests.policies.flow import shipped_policy


class Witness(Monitor):
    def __init__(self, monitor):
        self.attach, self.reset, self.guides = monitor.attach, monitor.reset, monitor.guides
        self.monitor, self.alarms, self.steps = monitor, [], []

    def check(self, scene):
        if (finding := self.monitor.check(scene)).verdict is not Verdict.CONTINUE:
            self.alarms.append(finding)
        return finding


def watch(*keys, plan=None, **options):
    config = compose("eval", keys)
    seen = Witness(build(config.monitor))
    with build(config.backend) as backend:
        policy = shipped_policy("pick_place") if plan is None else Planned(plan, backend.spec)
        options = {"seed": 1, "latency_ms": 100, **options}
        return run_episode(backend, policy, monitor=seen, on_step=seen.steps.append, **options), seen


def test_the_rules_leave_a_calm_episode_alone():
    result, seen = watch("monitor=rules", latency_ms=200)
    assert result.success
    assert not seen.alarms


def test_a_bump_starts_a_recovery_and_the_policy_finishes():
    result, seen = watch("monitor=rules", "disturbance=bump")
    assert (seen.alarms[0].verdict, result.success) == (Verdict.RECOVER, True)
    assert "shoulder_pan" in seen.alarms[0].cause


def test_a_covered_camera_stops_the_arm():
    result, seen = watch("monitor=full", "disturbance=cover")
    assert "'front' shows a blank picture" in result.cause
    assert np.isfinite(seen.steps[-1].monitor_score)


def test_a_policy_that_gets_nowhere_runs_out_of_recoveries():
    keys = ("monitor=rules", "monitor.recovery.limit=1", "backend.cameras=[]")
    result, seen = watch(*keys, plan=lambda request: np.tile(request.state, (16, 1)), max_ticks=300)
    assert [alarm.verdict for alarm in seen.alarms] == [Verdict.RECOVER, Verdict.STOP]
    assert "hardly moved" in result.cause


def test_the_end_effector_stops_short_of_a_box():
    result, seen = watch(
        "monitor=keep_out", "monitor.keep_out.low=[0,-1,-1]", "monitor.keep_out.high=[1,1,0.03]"
    )
    arm = MujocoKinematics()
    assert "would take the end effector into" in result.cause
    assert (
        arm.forward(dict(zip(arm.joints, seen.steps[-1].observation.state, strict=False))).position[2] > 0.03
    )


def test_a_latent_alarm_carries_what_was_asked_for():
    keys, options = (
        ("monitor=latent", "disturbance=shove"),
        {"strategy": "sync", "latency_ms": 0, "max_ticks": 30},
    )
    _, plain = watch(*keys, "monitor.alert_ticks=0", "monitor.guidance=0", **options)
    _, guided = watch(*keys, "monitor.alert_ticks=9", "monitor.guidance=1", **options)
    assert (plain.alarms[0].caution, plain.alarms[0].guidance) == (None, None)
    assert guided.alarms[0].caution.ticks == 9
    guidance, tick = guided.alarms[0].guidance, next(step.tick for step in guided.steps if step.alarm)
    assert np.array_equal(guidance.actions[0], guided.steps[tick - 1].sent)
    assert np.linalg.matrix_rank(guidance.changes[1:] - guidance.changes[0]) == 6
    assert not np.array_equal(plain.steps[tick].requested, guided.steps[tick].requested)


def test_the_rolling_median_needs_no_calibration():
    _, seen = watch("monitor=latent", "monitor.threshold=rolling_median", "monitor.false_alarm_rate=1e-6")
    scores = np.array([step.monitor_score for step in seen.steps])
    assert 0 < np.nanmedian(scores) < 0.5


@pytest.mark.parametrize("key", ["threshold=median", "alert_horizon=0", "alert_ticks=-1", "guidance=-1"])
def test_a_bad_latent_option_is_named(key):
    with pytest.raises(ConfigError, match=key.partition("=")[0]):
        build(compose("eval", ["monitor=latent", f"monitor.{key}"]).monitor)


@pytest.mark.slow
def test_a_users_function_from_the_command_line(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from robot import Verdict\n"
        "def check(scene): return Verdict.STOP if scene.tick == 3 else Verdict.CONTINUE\n"
        "def broken(scene): return scene.colour\n"
    )
    keys = ("eval", "policy=expert", "episodes=1", "record=false", "monitor=python")
    in_process(*keys, "monitor.target=mine.py:check", "out=run", cwd=tmp_path)
    assert results(tmp_path / "run")["episodes"][0]["stop_reason"] == StopReason.MONITOR
    error = policyloop(*keys, "monitor.target=mine.py:broken", cwd=tmp_path, status=1).stderr
    assert "mine.py:broken raised AttributeError" in error
    assert "Traceback" not in error


@pytest.mark.slow
def test_a_monitor_with_a_small_encoder_is_trained_alone_for_any_policy(collected, tmp_path):
    keys = ["train", f"dataset={collected}", "fit=monitor", "validation_fraction=0.5"]
    keys += ["encoder=small", "out=model", "threads=1"]
    assert "Record 18 good" in in_process(*keys, cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "model").exists()
    tiny = ("steps.encoder=4", "steps.monitor=4", "image_size=32", "false_alarm_rate=0.4")
    usage = in_process(*keys, *tiny, cwd=tmp_path).stdout.partition("Try it: policyloop")[2].split()
    assert len(json.loads((tmp_path / "model/monitor.json").read_text())["peaks"]) == 2
    assert not list(tmp_path.glob("model/policy*"))
    in_process(*usage, "policy=expert", "episodes=1", "max_ticks=8", "out=run", cwd=tmp_path)
    assert results(tmp_path / "run")["setup"]["monitored"]
