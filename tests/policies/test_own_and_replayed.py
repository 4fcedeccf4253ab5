import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from policyloop import Dataset, Request
from policyloop.policies.python import python_policy
from policyloop.policies.replay import ReplayPolicy
from tests.commands import actions_by_seed, in_process, results, served

EXAMPLE = Path(__file__).parents[2] / "examples/function_policy.py"
OWN = """
import hashlib

class Looker:
    def __init__(self, gain):
        self.gain = gain

    def __call__(self, request):
        digest = hashlib.sha256(request.images["top"].tobytes() + request.state.tobytes()).digest()
        return request.state + self.gain * digest[0] / 255
"""


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    out = tmp_path_factory.mktemp("demos")
    in_process("eval", "policy=expert", "episodes=2", "seed=5", "backend.cameras=[front]", f"out={out}")
    return out


@pytest.mark.slow
def test_the_example_function_waves(tmp_path):
    keys = [
        "policy=python",
        f"policy.target={EXAMPLE}:wave",
        "policy.options.swing=0.2",
        "backend.cameras=[]",
    ]
    in_process("eval", *keys, "episodes=1", "max_ticks=60", f"out={tmp_path}")
    assert np.ptp(Dataset(tmp_path).columns(0)["action"], axis=0) == pytest.approx([0.4] + [0] * 5, abs=0.01)


@pytest.mark.slow
def test_a_class_gets_identical_input_locally_and_from_a_server(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    own = ["policy=python", f"policy.target={tmp_path}/own.py:Looker", "policy.options.gain=2"]
    keys = ["mapping=lerobot_degrees", "mapping.cameras.top=wrist", "mapping.image_size=[48,64]"]
    keys += ["episodes=1", "max_ticks=6"]
    in_process("eval", *own, *keys, f"out={tmp_path}/local")
    with served(*own) as (_, address):
        in_process("eval", "policy=remote", f"policy.address={address}", *keys, f"out={tmp_path}/remote")
    assert actions_by_seed(tmp_path / "local") == actions_by_seed(tmp_path / "remote")
    assert np.ptp(actions_by_seed(tmp_path / "local")[0], axis=0).min() > 0


def test_a_model_may_return_a_bfloat16_batch_of_one():
    policy = python_policy("own.py:model", partial(lambda _: torch.ones(1, 4, 2, dtype=torch.bfloat16)), {})
    assert policy.plan(Request(tick=0, state=np.zeros(2), history=())).tolist() == [[1, 1]] * 4


def test_a_reset_that_is_never_called_is_pointed_out(caplog):
    stateful = type("Stateful", (), {"reset": print, "plan": lambda _, request: request.state})
    python_policy("own.py:Stateful", partial(stateful), {})
    assert "never called" in caplog.text


@pytest.mark.slow
def test_a_replay_repeats_the_recorded_episode_of_its_seed(demos, tmp_path):
    keys = ["policy=replay", f"policy.path={demos}", "backend.cameras=[]"]
    in_process("eval", *keys, "episodes=1", "seed=6", f"out={tmp_path}")
    assert results(tmp_path)["summary"]["successes"] == 1
    assert np.array(actions_by_seed(tmp_path)[6]) == pytest.approx(
        np.array(actions_by_seed(demos)[6]), abs=1e-4
    )


@pytest.mark.slow
def test_a_replay_says_when_its_seed_was_never_recorded(demos, caplog):
    policy = ReplayPolicy(demos).adapted_to(Dataset(demos).spec)
    for seed, tick in ((0, 0), (5, 8), (9, 8), (9, 16)):
        policy.plan(Request(tick=tick, state=np.zeros(0), history=(), seed=seed))
    assert caplog.messages == ["No episode was recorded with seed 9, so episode 1 is replayed."]


@pytest.mark.slow
def test_a_dataset_backend_measures_each_joints_error(demos, tmp_path, caplog):
    keys = ["policy=replay", f"policy.path={demos}", "mapping.channels.elbow_flex.offset=0.25"]
    done = in_process(
        "eval", "backend=dataset", f"backend.path={demos}", *keys, "record=true", f"out={tmp_path}"
    )
    assert "record=true does nothing" in caplog.text
    found = json.loads((tmp_path / "actions.json").read_text())
    assert [joint["bias"] for joint in found["joints"]] == pytest.approx([0, 0, -0.25, 0, 0, 0], abs=1e-6)
    assert found["ticks"] == results(demos)["summary"]["ticks"]
    assert "standing still: elbow_flex." in done.stdout
    assert (tmp_path / "actions.png").stat().st_size > 10_000
