"""A few seeds as a canary for a change in the simulator. The figures in the docs use far more."""

import pytest

from policyloop import run_episode
from policyloop.policies.flow.policy import FlowPolicy
from policyloop.policies.shipped import SHIPPED, latent_monitor
from policyloop.robot.errors import ConfigError, command_wording
from policyloop.robot.evaluation.results import summarise
from policyloop.sim.backend import SimBackend
from policyloop.sim.disturbances import Shove
from policyloop.sim.tasks.pick_place import PickPlace
from tests.policies.flow import shipped_policy


@pytest.mark.parametrize(
    "folder", sorted(card.parent for card in SHIPPED.glob("*/policy.json")), ids=lambda folder: folder.name
)
def test_a_checkpoint_is_small(folder):
    assert 0 < sum(file.stat().st_size for file in folder.iterdir()) <= 5_500_000


def test_the_policy_picks_from_pixels_and_the_monitor_sees_the_shove():
    policy, monitor = shipped_policy("pick_place"), latent_monitor(task="pick_place")
    assert not policy.spec.privileged
    with SimBackend(PickPlace(), Shove()) as backend:
        summary = summarise([run_episode(backend, policy, seed=seed, monitor=monitor) for seed in range(8)])
    assert summary.successes >= 7
    assert summary.disturbances_flagged >= 7
    assert summary.alarms <= 16


@pytest.mark.parametrize(
    ("load", "python", "command"),
    [
        (lambda: FlowPolicy(steps=0), "^`steps` must", "^policy.steps must"),
        (lambda: FlowPolicy(engine="onnx", half=True), "^engine='onnx' runs", "^policy.engine=onnx runs"),
        (latent_monitor, "Set `path` to.*set only `task`.*pick_place", "Set monitor.path to.*leave it out"),
    ],
)
def test_an_error_names_the_argument_in_python_and_the_key_in_a_command(load, python, command):
    with pytest.raises(ConfigError, match=python):
        load()
    with command_wording(), pytest.raises(ConfigError, match=command):
        load()


def test_a_shipped_name_is_a_path_unless_the_user_has_such_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert FlowPolicy("push").spec.fingerprint == shipped_policy("push").spec.fingerprint
    (tmp_path / "push").mkdir()
    with pytest.raises(ConfigError, match=r"policy\.json"):
        FlowPolicy("push")
