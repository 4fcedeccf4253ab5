"""`tune` as a command and from Python, on a toy whose best settings are known."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import policyloop as pl
from policyloop.robot.control.strategies import Naive
from policyloop.robot.files import read_json
from tests.commands import in_process, results
from tests.fakes import PointArm, creeping

pytestmark = pytest.mark.slow
JOINT = (pl.Channel("x"),)
SPEC = pl.RobotSpec(name="drifter", rate_hz=30, state=(*JOINT, pl.Channel("target")), action=JOINT)


class Drifter(pl.Backend):
    """Its target wanders, and must be met at the end. Only a fresh plan knows where it is."""

    simulated, spec, max_ticks = True, SPEC, 17

    def __init__(self, drift=0.02):
        self._drift = drift
        self.reset(0)

    def reset(self, seed):
        self._rng, self._state, self._tick = np.random.default_rng(seed), np.zeros(2), 0

    def observe(self):
        success = bool(abs(np.diff(self._state)[0]) < 0.04) if self._tick == 16 else None
        return pl.Observation(self._state, {}, time.monotonic_ns(), success=success)

    def act(self, action):
        self._state = np.array([action[0], self._state[1] + self._rng.normal(0, self._drift)])
        self._tick += 1


class Follower(pl.Policy):
    spec = pl.PolicySpec.for_robot(SPEC, name="follower", chunk_rows=16)

    def plan(self, request):
        return np.full((16, 1), request.state[1])


KEYS = [f"backend={{_target_:'{__file__}:Drifter'}}", f"policy={{_target_:'{__file__}:Follower'}}"]
KEYS += ["link.connect_timeout_s=60", "link.request_timeout_s=60", "latency_ms=30", "confirm=false"]


def findings(out):
    tuning = json.loads((out / "tune.json").read_text())
    for score in tuning["searched"] + tuning["confirmed"]:
        del score["summary"]["timing"]
    return tuning


def seeds(folder):
    return {episode["seed"] for run in folder.iterdir() for episode in results(run)["episodes"]}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    out = tmp_path_factory.mktemp("tune") / "out"
    return out, " ".join(in_process("tune", *KEYS, "episodes=400", f"out={out}").stdout.split())


def test_it_finds_a_short_horizon_and_eval_and_run_take_the_result(tuned, tmp_path):
    out, printed = tuned
    tuning = read_json(out / "tune.json", pl.Tuning)
    assert (tuning.gain, tuning.default.horizon) == ("success", 8) and tuning.best.horizon <= 2
    assert "succeeds more often" in printed and "does not support" in printed and "prefix" in printed
    assert tuning.episodes <= 400 and (out / "tune.png").stat().st_size > 1000
    assert seeds(out / "search").isdisjoint(seeds(out / "confirm/400"))
    assert "confirm" not in (out / "best.yaml").read_text()
    for command in ("eval", "run"):
        keys = ["--config", str(out / "best.yaml"), "episodes=1", "record=false", f"out={tmp_path}/{command}"]
        in_process(command, *keys)
        setup = results(tmp_path / command)["setup"]
        assert (setup["strategy"], setup["horizon"]) == (tuning.best.strategy, tuning.best.horizon)
        assert setup["clock"] == ("wall" if command == "run" else "virtual")


def test_an_interrupted_search_resumes_with_workers_to_the_same_result(tuned, tmp_path):
    shutil.copytree(tuned[0], out := tmp_path / "out")
    for lost in (out / "confirm", *sorted((out / "search").iterdir())[::2]):
        shutil.rmtree(lost)
    (out / "tune.json").unlink()
    keys = ["tune", *KEYS, "episodes=400", f"out={out}"]
    assert "resume=true" in in_process(*keys, status=2).stderr
    in_process(*keys, "resume=true", "workers=2")
    assert findings(out) == findings(tuned[0])
    assert "only raise" in in_process(*keys, "resume=true", "episodes=100", status=2).stderr
    in_process(*keys, "resume=true", "episodes=420")
    assert seeds(out / "confirm/420").isdisjoint(seeds(out / "confirm/400"))


def test_from_python_it_says_no_better_and_keeps_what_was_given(tmp_path):
    class Mine(Naive):
        name = "mine"

    tuning = pl.tune(
        Drifter(drift=0), Follower(), episodes=40, strategy=(mine := Mine()), out=tmp_path / "out"
    )
    assert tuning.options["strategy"] is mine
    assert tuning.best == tuning.default and tuning.gain is None and "no better" in tuning.verdict
    assert {score.candidate.strategy for score in tuning.searched} == {"mine"}
    assert len({score.candidate.horizon for score in tuning.searched}) > 2
    assert pl.evaluate(
        Drifter(0), Follower(), episodes=1, out=tmp_path / "a", **tuning.options
    ).summary.successes


def test_an_arm_does_not_move_and_a_trial_is_proposed(tmp_path):
    arm = PointArm()
    tuning = pl.tune(arm, creeping(robot=arm.spec), out=tmp_path / "out", clock=arm.time)
    assert tuning.proposed not in (None, tuning.default) and "blinded trial" in tuning.verdict
    assert not arm.commands and not arm.powered


def test_a_stored_tuning_opens():
    tuning = read_json(Path(__file__).parents[3] / "compatibility/format_1/tune.json", pl.Tuning)
    assert "succeeds more often" in tuning.verdict


def test_it_does_not_say_no_better_of_what_it_never_tried(tmp_path):
    assert "too small" in pl.tune(Drifter(0), Follower(), calls=1, out=tmp_path / "small").verdict
    for index, options in enumerate(({"strategy": "naive", "horizon": 4}, {"max_calls_per_100_ticks": 1})):
        with pytest.raises(pl.ConfigError, match=r"nothing to try|No other candidate"):
            pl.tune(Drifter(0), Follower(), out=tmp_path / str(index), **options)
