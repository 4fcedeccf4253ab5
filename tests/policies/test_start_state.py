import json
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from policyloop import ActionKind, Channel
from policyloop.policies.flow import checkpoint
from policyloop.policies.replay import ReplayPolicy
from policyloop.policies.shipped import SHIPPED
from policyloop.robot.cli.main import main
from policyloop.robot.spec import names
from policyloop.robot.starts import typical_start
from policyloop.sim.expert import ExpertPolicy
from policyloop.sim.pausing import PausingExpert
from policyloop.sim.tasks.conveyor import Conveyor
from policyloop.sim.tasks.pick_place import PickPlace
from policyloop.sim.tasks.push import Push
from policyloop.sim.world import World
from tests.robot.data.recordings import SPEC, make_step, write_dataset

TASKS = {"pick_place": PickPlace, "conveyor": Conveyor, "push": Push}


def evaluation_starts(task):
    world, starts = World(task.scene), []
    for seed in range(1000, 1200):
        world.clear()
        task.reset(world, np.random.default_rng(seed))
        starts.append(world.joints)
    return np.array(starts)


def test_of_several_clusters_the_start_is_a_pose_in_the_largest():
    # The median of each joint is (1, 1), where no episode began.
    large = [[1.0 + offset, 0.0] for offset in (-0.02, -0.01, 0, 0.01, 0.02)]
    starts = np.array([[0.0, 1.0]] * 3 + large + [[2.0, 2.0]] * 3)
    start = typical_start(starts, np.ones(2))
    assert list(start) in large


def test_outliers_and_units_do_not_move_the_start():
    starts = np.array([[0.0, 0.5, 7], [0.1, 0.3, 7], [0.2, 0.4, 7], [0.3, 0.5, 7], [3, 0, 7], [-4, 1, 7]])
    spans, units = np.ptp(starts, axis=0), np.array([57.3, 1, 1])
    assert typical_start(starts, spans) == (0.2, 0.4, 7)
    assert typical_start(starts * units, spans * units) == pytest.approx((0.2 * 57.3, 0.4, 7))


@pytest.mark.parametrize("name", TASKS)
def test_shipped_policies_and_experts_start_where_the_evaluation_does(name):
    starts = evaluation_starts(TASKS[name]())
    middle, span = np.median(starts, axis=0), np.ptp(starts, axis=0)
    assert (np.abs(checkpoint.load(SHIPPED / name).spec.start_state - middle) < 0.2 * span).all()
    for expert in (ExpertPolicy(TASKS[name](varied_starts=True)), PausingExpert(TASKS[name]())):
        assert (np.abs(expert.spec.start_state - middle) < 0.3 * span).all()


def test_the_start_is_no_part_of_a_fingerprint_and_older_checkpoints_have_none():
    corrected = json.loads((SHIPPED / "conveyor/corrector.json").read_text())["spec"]
    assert checkpoint.load(SHIPPED / "conveyor").spec.fingerprint == corrected["fingerprint"]
    older = Path(__file__).parents[1] / "compatibility/format_1/checkpoint"
    assert checkpoint.load(older).spec.start_state == ()


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    """Episodes 0, 2 and 4 begin in a row, with 2 in the middle. Episode 6 begins far away."""

    def begin_in_a_row(episode, step):
        if step.tick == 0:
            step.observation.state[:] = [{0: 0.1, 2: 0.2, 4: 0.3, 6: -9.0}[episode], 0.5, 0.25]
        return step

    root = tmp_path_factory.mktemp("starts") / "demos"
    write_dataset(root, (6, 0, 2, 4), change=begin_in_a_row)
    return root


def test_training_stores_the_typical_first_frame(demos, tmp_path):
    keys = ("fit=policy", "steps.encoder=1", "steps.flow=1", "image_size=32", "threads=1")
    assert main(["train", f"dataset={demos}", f"out={tmp_path}/model", *keys]) == 0
    assert checkpoint.load(tmp_path / "model").spec.start_state == pytest.approx((0.2, 0.5, 0.25))


def test_a_replay_starts_at_its_episodes_first_frame(demos):
    assert ReplayPolicy(demos, 0).declare(SPEC).start_state == (-9.0, 0.5, 0.25)
    assert ReplayPolicy(demos).declare(SPEC).start_state == pytest.approx((0.2, 0.5, 0.25))
    fewer = ReplayPolicy(demos, 0).declare(replace(SPEC, state=SPEC.state[:0:-1]))
    assert (names(fewer.state), fewer.start_state) == (["elbow", "gripper"], (0.5, 0.25))


def test_a_replay_without_names_or_units_takes_those_of_a_position_controlled_robot(tmp_path):
    unnamed = tuple(Channel(f"joint_{index}", "unknown") for index in range(3))
    write_dataset(tmp_path / "demos", (0,), replace(SPEC, state=unnamed, action=unnamed))
    policy = ReplayPolicy(tmp_path / "demos")
    assert policy.declare(SPEC).state == SPEC.state
    assert policy.declare(SPEC).start_state == pytest.approx(make_step(0, 0).observation.state.tolist())
    assert policy.declare(replace(SPEC, action_kind=ActionKind.EE_DELTA)).start_state == ()
