import math
import time

import numpy as np
import pytest

from policyloop import Backend, Channel, Observation, RobotSpec
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.studies.errors import Design, probe_episode
from policyloop.robot.evaluation.studies.growth import Label, fit_growth
from policyloop.robot.evaluation.studies.probe import Probe
from policyloop.robot.evaluation.studies.rewind import Rewinder
from policyloop.robot.kinematics import Arm, ToolPose
from tests.fakes import Planned, PointRobot, make_loop

DESIGN = Design(error_mm=3, directions=8, windows=[8, 16], every=9)


class Linear(Backend):
    """y <- gain * y + a"""

    simulated = True

    def __init__(self, gain, limit=None):
        state = tuple(Channel(name, "m") for name in "xyz")
        action = tuple(Channel(name, "m", limit and -limit, limit) for name in "xyz")
        self.spec, self.gain = RobotSpec(name="linear", rate_hz=30, state=state, action=action), gain
        self.actions = []

    def reset(self, seed):
        self.y = np.zeros(3)

    def observe(self):
        return Observation(self.y, {}, time.monotonic_ns())

    def act(self, action):
        self.actions.append(action)
        self.y = self.gain * self.y + action

    def save(self):
        return self.y

    def restore(self, state):
        self.y = state

    landmarks = save


class Gantry:
    joints = ("x", "y", "z")

    def forward(self, joints):
        return ToolPose(np.array(list(joints.values())), np.eye(3))

    def inverse(self, goal, seed, low, high, weight):
        return goal.position


def states(backend, plan, design=DESIGN):
    rewinder = Rewinder(backend)
    loop = make_loop(Planned(plan, backend.spec, rows=1), backend=rewinder, horizon=1, max_ticks=36)
    found = probe_episode(Probe(loop, rewinder, [Arm(Gantry(), backend.spec)]), design, seed=3).states
    assert len(found) >= 2
    return found


def noise(request):
    return request.rng().normal(0, 0.01, (1, 3))


@pytest.mark.parametrize(
    ("gain", "labels"),
    [
        (0.8, [Label.CONTRACTING] * 2),
        (1.2, [Label.EXPANDING] * 2),
        (1.0, [Label.UNRESOLVED] * 2),
        (1.06, [Label.UNRESOLVED, Label.EXPANDING]),  # It doubles in 12 ticks.
    ],
)
def test_the_rate_is_the_logarithm_of_the_gain_whatever_the_policys_noise(gain, labels):
    for state in states(Linear(gain), noise):
        for spread in (state.open, state.closed):
            assert spread.distances_mm[0] == pytest.approx(3)
            assert [growth.rate for growth in spread.growth] == pytest.approx([math.log(gain)] * 2, abs=1e-6)
            assert [growth.label for growth in spread.growth] == labels


def test_feedback_counts_in_closed_loop_alone():
    for state in states(Linear(1.2), lambda request: noise(request) - 0.5 * request.state):
        assert state.open.growth[0].rate == pytest.approx(math.log(1.2))
        assert state.closed.growth[0].rate == pytest.approx(math.log(0.7))


def test_without_an_error_the_branches_are_identical_and_unresolved():
    for state in states(Linear(1.2), noise, Design(error_mm=0, directions=2, windows=[8], every=9)):
        for spread in (state.open, state.closed):
            assert spread.distances_mm == [0] * 8
            assert spread.growth[0].label is Label.UNRESOLVED


def test_a_policy_with_noise_of_its_own_gets_no_closed_loop_result():
    rng = np.random.default_rng(0)
    for state in states(Linear(0.8), lambda request: rng.normal(0, 0.01, (1, 3))):
        assert state.closed is None
        assert state.open.growth[0].rate == pytest.approx(math.log(0.8))


def test_the_error_passes_the_safety_stage():
    backend = Linear(0.8, limit=0.001)
    states(backend, lambda request: np.zeros((1, 3)))
    assert np.abs(backend.actions).max() == pytest.approx(0.001)


def test_branches_that_disagree_are_unresolved_however_large_their_mean():
    rates = np.array([1.0, 1.0, 0.9, -0.9])
    growth = fit_growth(np.exp(rates[:, None] * np.arange(8)), 8)
    assert (growth.rate, growth.label) == (pytest.approx(0.5), Label.UNRESOLVED)
    assert growth.ci95 == pytest.approx(0.5 + np.array([-1, 1]) * 3.1824 * rates.std(ddof=1) / 2, abs=1e-3)


def test_a_simulator_that_cannot_be_restored_is_refused():
    with pytest.raises(ConfigError, match="saved state"):
        Rewinder(PointRobot())
