import numpy as np
import pytest
from msgspec.structs import replace

from policyloop import ActionKind, ConfigError, SafetySettings, run_episode
from policyloop.robot.control.limits import Limiter
from policyloop.robot.control.workspace import Workspace
from policyloop.sim.backend import SimBackend
from policyloop.sim.kinematics import MujocoModels
from policyloop.sim.tasks.pick_place import PickPlace
from tests.arms import PAIR, READY, SO101, tool, with_channels
from tests.fakes import Planned

LOW, HIGH = np.array([0.12, -0.15, 0.03]), np.array([0.33, 0.12, 0.25])
BELOW = np.array([0.1, 0.4, 0.3, 0.8, -1.4, 0.5])


def started(joints, acceleration=90.0, robot=None, **box):
    robot = robot or with_channels([replace(c, max_acceleration=acceleration) for c in SO101.action])
    workspace = Workspace(MujocoModels("so101"), **(box or {"low": LOW, "high": HIGH}))
    safety = Limiter(robot, workspace)
    safety.start(joints)
    return safety


def beyond(joints):
    """How far the tool is past each of the six walls."""
    position = tool(joints)[0]
    return np.maximum(np.append(LOW - position, position - HIGH), 0)


@pytest.mark.parametrize("acceleration", [8.0, 90.0])
@pytest.mark.parametrize("seed", range(4))
def test_no_requests_take_the_tool_further_out_or_break_a_joint_limit(seed, acceleration):
    rng = np.random.default_rng(seed)
    low, high = np.array([(c.low, c.high) for c in SO101.action]).T
    start = rng.uniform(low, high) if seed % 2 else READY
    assert beyond(start).any() == bool(seed % 2)
    safety, sent = started(start, acceleration), [start, start]
    while len(sent) < 120:
        target, stalls = rng.uniform(1.2 * low, 1.2 * high), rng.random() < 0.2
        sent += [safety.limit(safety.held if stalls else target) for _ in range(rng.integers(1, 20))]
    excess, arm = np.array([beyond(joints) for joints in sent]), np.array(sent)[:, :5]
    assert np.diff(excess, axis=0).max() <= 1e-8
    assert ((low[:5] - 1e-8 <= arm) & (arm <= high[:5] + 1e-8)).all()
    assert np.abs(np.diff(arm, axis=0)).max() <= 4 / 30 + 1e-8
    assert np.abs(np.diff(arm, 2, axis=0)).max() <= acceleration / 30**2 + 1e-8
    assert np.ptp(arm, axis=0).max() > 0.5, "An arm that never moved would pass all of the above."


@pytest.mark.parametrize("acceleration", [8.0, 90.0])
def test_the_tool_slides_along_the_floor_to_below_its_target(acceleration):
    safety = started(READY, acceleration, floor=0.03)
    for target in (BELOW, np.array([-0.6, 0.9, -0.7, 0.9, -1.4, 0.5]), BELOW):
        assert tool(target)[0][2] < 0.01
        path = np.array([tool(safety.limit(target))[0] for _ in range(50)])
        assert path[:, 2].min() >= 0.03
        assert path[-1] == pytest.approx([*tool(target)[0][:2], 0.031], abs=3e-4)


def test_a_motion_inside_passes_unchanged():
    safety = started(READY)
    for tick in range(60):
        requested = READY + 0.08 * (np.cos(tick / 5) - 1)
        assert np.array_equal(safety.limit(requested), requested)


def test_an_arm_that_starts_outside_can_hold_and_can_come_in():
    safety = started(BELOW)
    assert np.array_equal(safety.limit(safety.held), BELOW)
    assert np.array_equal([safety.limit(READY) for _ in range(20)][-1], READY)


def test_a_fault_does_not_latch_a_pose_that_sagged_outside():
    safety = started(READY)
    safety.state = BELOW
    assert tool(safety.measured_target(safety.positioned))[0] == pytest.approx(
        [*tool(BELOW)[0][:2], 0.031], abs=3e-4
    )


def test_each_arm_has_its_own_floor():
    safety, raised = started(np.tile(READY, 2), robot=PAIR, floor=0.03), READY - 0.2
    sent = [safety.limit(np.append(raised, BELOW)) for _ in range(20)][-1]
    assert np.array_equal(sent[:6], raised)
    assert tool(sent[6:])[0][2] == pytest.approx(0.031, abs=3e-4)


@pytest.mark.parametrize(
    "box",
    [
        {"floor": None},
        {"floor": np.nan},
        {"low": [0, np.nan, 0]},
        {"high": [1, 1]},
        {"high": "tall"},
        {"low": HIGH, "high": LOW},
        {"floor": 0.3, "high": HIGH},
        {"robot": replace(SO101, action_kind=ActionKind.JOINT_VELOCITY)},
    ],
)
def test_nonsensical_limits_are_refused(box):
    with pytest.raises(ConfigError, match="workspace"):
        started(READY, **box)


def test_run_episode_takes_a_workspace():
    steps, diving = [], Planned(lambda request: np.tile(BELOW, (16, 1)), SO101)
    options = {"safety": SafetySettings(max_first_step=9), "max_ticks": 40, "on_step": steps.append}
    with SimBackend(PickPlace()) as backend:
        run_episode(backend, diving, workspace=Workspace(MujocoModels(), floor=0.03), **options)
    assert min(tool(step.command)[0][2] for step in steps) == pytest.approx(0.031, abs=1e-3)
