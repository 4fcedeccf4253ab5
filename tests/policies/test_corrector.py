"""A corrector for a policy that is only served: fitted to demonstrations, recorded, and refined by PPO."""

import time
from contextlib import closing, contextmanager

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import policyloop as pl
from policyloop.policies.training.correction_env import CorrectionEnv
from tests.commands import in_process, results, served
from tests.fakes import make_loop

pytestmark = pytest.mark.slow
JOINT = (pl.Channel("x"),)
SPEC = pl.RobotSpec(name="chaser", rate_hz=30, state=(*JOINT, pl.Channel("target")), action=JOINT)


class Chaser(pl.Backend):
    """Its target wanders, and must be met at the end. No demonstration shows the goal's `offset`."""

    simulated, spec, max_ticks = True, SPEC, 21

    def __init__(self, offset=0.0):
        self._offset = offset
        self.reset(0)

    def reset(self, seed):
        self._rng, self._state, self._tick, self._miss = np.random.default_rng(seed), np.zeros(2), 0, 0.0

    def observe(self):
        success = bool(self._miss < 0.02) if self._tick == 20 else None
        return pl.Observation(self._state, {}, time.monotonic_ns(), success=success, reward=-10 * self._miss)

    def act(self, action):
        self._miss = float(abs(action[0] - self._state[1] - self._offset))
        self._state = np.array([action[0], self._state[1] + self._rng.normal(0, 0.015)])
        self._tick += 1


class Follower(pl.Policy):
    spec = pl.PolicySpec.for_robot(SPEC, name="follower", chunk_rows=16)

    def plan(self, request):
        return np.full((16, 1), request.state[1])


BACKEND, POLICY = f"backend={{_target_:'{__file__}:Chaser'}}", f"policy={{_target_:'{__file__}:Follower'}}"
PATIENT = ("link.connect_timeout_s=60", "link.request_timeout_s=60")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    root = tmp_path_factory.mktemp("corrector")
    pl.evaluate(Chaser(), Follower(), episodes=30, horizon=1, seed=1000, out=root / "demos")
    keys = [f"dataset={root}/demos", "fit=corrector", "steps.corrector=300", "threads=1", *PATIENT]
    in_process("train", *keys, POLICY, "corrector_bound.joints=0.2", f"out={root}/fitted")
    return root / "fitted"


def evaluate(out, backend=None, **options):
    return pl.evaluate(
        backend or Chaser(), Follower(), episodes=20, latency_ms=200, out=out, **options
    ).summary


def test_it_wins_back_the_latency_and_both_actions_are_recorded(fitted, tmp_path):
    assert evaluate(tmp_path / "plain").successes <= 12
    assert evaluate(tmp_path / "corrected", corrector=fitted).successes >= 18
    plain, corrected = (pl.Dataset(tmp_path / name).columns(0) for name in ("plain", "corrected"))
    np.testing.assert_array_equal(plain["trace.uncorrected_action"], plain["trace.requested_action"])
    np.testing.assert_array_equal(
        corrected["trace.uncorrected_action"][6:], plain["trace.requested_action"][6:]
    )
    assert (corrected["trace.requested_action"] != corrected["trace.uncorrected_action"]).any()


def test_it_is_fitted_through_openpi_to_images(collected, tmp_path):
    with served("protocol=openpi", "bind=127.0.0.1:*") as (_, address):
        policy = ["policy=openpi", f"policy.address={address}", *PATIENT]
        tiny = ["steps.encoder=2", "steps.corrector=2", "image_size=32", "threads=1"]
        in_process("train", f"dataset={collected}", "fit=corrector", *policy, *tiny, f"out={tmp_path}/fitted")
        keys = [
            "eval",
            "corrector=residual",
            f"corrector.path={tmp_path}/fitted",
            "episodes=1",
            "max_ticks=9",
        ]
        in_process(*keys, *policy, f"out={tmp_path}/run")
    assert results(tmp_path / "run")["summary"]["ticks"] == 9
    assert "fit=corrector" in in_process(*keys, "task=push", f"out={tmp_path}/other", status=2).stderr


def test_the_environment_keeps_to_gymnasium_and_has_the_latency_inside(fitted):
    @contextmanager
    def open_loop(corrector):
        yield make_loop(Follower(), "async", Chaser(), 21, latency_ms=200, corrector=corrector)

    with closing(CorrectionEnv(open_loop, fitted, penalty=1.0)) as env:
        check_env(env, skip_render_check=True)
        env.reset(seed=0)
        rewards, is_over = [], False
        while not is_over:
            _, reward, is_over, _, _ = env.step(np.ones(1, np.float32))
            rewards.append(reward)
    assert len(rewards) == 20 - 6
    assert -1 <= min(rewards) <= max(rewards) < -0.2


def test_ppo_learns_from_reward_what_the_demonstrations_did_not_show(fitted, tmp_path):
    keys = [BACKEND, "+backend.offset=0.04", POLICY, *PATIENT, "latency_ms=200", f"corrector.path={fitted}"]
    learning = ["ppo.ticks=16000", "ppo.reward=backend", "ppo.exploration=0.15", "ppo.learning_rate=0.001"]
    in_process("refine", *keys, *learning, f"out={tmp_path}/refined")
    before, after = (
        evaluate(tmp_path / name, Chaser(0.04), corrector=folder)
        for name, folder in (("before", fitted), ("after", tmp_path / "refined"))
    )
    assert before.successes < after.successes and after.mean_reward > 0.9 * before.mean_reward
