import json
from itertools import groupby

import numpy as np
import pytest

from policyloop.robot.cli.main import main
from policyloop.robot.control.loop import Episode
from policyloop.robot.errors import StopReason
from policyloop.robot.evaluation.statistics import wilson_interval
from policyloop.robot.policy import Request
from policyloop.sim.backend import SimBackend
from policyloop.sim.cube import Cube
from policyloop.sim.expert import ExpertPolicy
from policyloop.sim.pausing import PausingExpert
from policyloop.sim.tasks.conveyor import Conveyor
from policyloop.sim.tasks.pick_place import PickPlace
from tests.fakes import make_loop

EXPERT = ["policy=expert", "policy.rows=8", "backend.cameras=[]"]


def demonstrate(horizon):
    expert, backend = (
        PausingExpert(PickPlace(), rows=horizon, pause_ticks=5),
        SimBackend(PickPlace(), None, []),
    )
    memory, actions = {}, []
    while (observation := backend.observe()).success is None and len(actions) < 150:
        if len(actions) % horizon == 0:
            keys = {"state": observation.state, "privileged": observation.privileged, "memory": memory}
            chunk = expert.plan(Request(tick=len(actions), history=(), **keys))
        actions.append(chunk[len(actions) % horizon].tolist())
        backend.act(np.array(actions[-1]))
    assert observation.success
    return actions


def test_the_pausing_expert_pauses_twice_and_alike_at_any_horizon():
    actions = demonstrate(horizon=1)
    assert [count for _, same in groupby(actions) if (count := len(list(same)) - 1)] == [5, 5]
    assert demonstrate(horizon=7) == actions


def test_a_restored_state_repeats_exactly_through_a_grasp_on_the_belt():
    backend, steps = SimBackend(Conveyor(), None, []), []
    loop = make_loop(ExpertPolicy(Conveyor(), rows=8), backend=backend, horizon=8, max_ticks=150)
    assert Episode(loop, 0, steps.append).run().stop_reason is StopReason.SUCCESS
    end = backend.landmarks()
    backend.restore(steps[10].observation.privileged["physics"])
    for step in steps[10:]:
        backend.act(step.command)
    assert np.array_equal(backend.landmarks(), end)


def test_landmarks_count_an_objects_travel_and_its_turn():
    backend = SimBackend(PickPlace(), None, [])
    seen = []
    for xy, yaw in [((0.2, 0), 0), ((0.203, 0.004), 0), ((0.2, 0), 0.01)]:
        Cube(backend.world).place(np.array(xy), yaw)
        seen.append(backend.landmarks())
    distances = np.linalg.norm(seen[1:] - seen[0], axis=1)
    assert distances == pytest.approx([0.005, 0.01 * 0.0125 * 3**0.5], rel=1e-3)


@pytest.mark.slow
def test_study_errors_writes_its_files_and_resumes(tmp_path, capsys):
    keys = ["study", "errors", *EXPERT, "windows=[4,6]", "directions=3", "every=10", "max_ticks=25"]
    assert main([*keys, "episodes=1", f"out={tmp_path}"]) == 0
    first = json.loads((tmp_path / "errors.json").read_text())["episodes"]
    assert main([*keys, "episodes=2", f"out={tmp_path}", "resume=true"]) == 0
    study = json.loads((tmp_path / "errors.json").read_text())
    assert [episode["seed"] for episode in study["episodes"]] == [0, 1] and study["episodes"][:1] == first
    rows = [(row["loop"], row["window"], sum(row["counts"].values())) for row in study["summary"]]
    assert rows == [("open", 4, 4), ("closed", 4, 4), ("open", 6, 4), ("closed", 6, 4)]
    for state in first[0]["states"]:  # In free space, the next position target undoes the error.
        assert 1 < state["open"]["distances_mm"][0] < 3 * 2**0.5
        assert state["open"]["growth"][1]["label"] == "contracting"
    assert (tmp_path / "errors.png").stat().st_size and "contracting" in capsys.readouterr().out


@pytest.mark.slow
def test_study_horizon_retrains_nothing_for_a_given_policy_and_resumes(tmp_path):
    keys = ["study", "horizon", *EXPERT, "horizons=[8,4]", "seed=5"]
    assert main([*keys, "episodes=1", f"out={tmp_path}"]) == 0
    assert main([*keys, "episodes=2", f"out={tmp_path}", "resume=true"]) == 0
    cells = json.loads((tmp_path / "horizon.json").read_text())["cells"]
    assert [(cell["expert"], cell["context"], cell["horizon"]) for cell in cells] == [
        (None, 1, 4),
        (None, 1, 8),
    ]
    for cell in cells:
        run = json.loads((tmp_path / f"horizon_{cell['horizon']}" / "results.json").read_text())
        assert [episode["seed"] for episode in run["episodes"]] == [5, 6]
        assert cell["ticks"] == [episode["ticks"] for episode in run["episodes"]]
        assert cell["summary"]["ci95"] == list(wilson_interval(2, 2))
        assert cell["summary"]["calls_per_100_ticks"] == pytest.approx(100 / cell["horizon"], abs=1.5)
    assert (tmp_path / "horizon.png").stat().st_size


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Name one study"),
        (["error"], "errors"),
        (["errors", "horizons=[2]"], "belongs to `study horizon`"),
        (["errors", "disturbance=shove"], "cannot be rewound"),
        (["errors", "directions=1"], "directions"),
        (["horizon", "horizon=8"], "horizons=["),
        (["horizon", "policy=expert", "training.steps=5"], "trains nothing"),
        (["horizon", "policy=expert", "retrain=true"], "its own flow policies"),
        (["horizon", *EXPERT, "horizons=[4,9]"], "horizon=9 is not possible"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(words, message, tmp_path, capsys):
    assert main(["study", *words, f"out={tmp_path / 'out'}"]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
