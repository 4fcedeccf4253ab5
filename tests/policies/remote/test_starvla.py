"""StarVLA's server leaves the state's normalisation and the joints' order to its client."""

import json
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from policyloop import ActionKind, Channel, ConfigError, run_episode
from policyloop.policies.remote.starvla import StarVlaPolicy
from policyloop.robot.config.compose import build, compose
from policyloop.robot.control.mapping import Mapping
from policyloop.robot.policy import Request
from policyloop.robot.spec import names
from tests.fakes import SPEC, PointRobot
from tests.peers import websocket_peer

PARTS = ["left_joints", "right_joints", "left_gripper", "right_gripper"]
JOINTS = tuple(
    Channel(f"{side}_{joint}", "opening" if joint == "gripper" else "rad")
    for side in ("left", "right")
    for joint in ("hip", "knee", "gripper")
)
TWO_ARMS = replace(SPEC, state=JOINTS, action=JOINTS)
STATE = {
    "min": [-1, 0, 0.5],
    "max": [3, 2, 0.5],
    "q01": [0, 0, 0.5],
    "q99": [0.5, 2, 0.5],
    "mean": [0.5, 1, 0.5],
    "std": [0.25, 2, 0],
    "mask": [True, True, False],
}


def metadata(keys, state_keys=None, **changes):
    return {
        "available_unnorm_keys": ["new_embodiment"],
        "default_unnorm_key": "new_embodiment",
        "action_keys": [f"action.{key}" for key in keys],
        "state_keys": [f"state.{key}" for key in (keys if state_keys is None else state_keys)],
        **changes,
    }


def server(greeting, action=(0, 0, 0)):
    return websocket_peer(lambda _: {"ok": True, "data": {"actions": np.tile(action, (1, 8, 1))}}, greeting)


@pytest.fixture
def statistics(tmp_path):
    path = tmp_path / "dataset_statistics.json"
    path.write_text(json.dumps({"new_embodiment": {"state": STATE, "action": {}, "num_transitions": 9}}))
    return path


def example_sent(policy, requests):
    with closing(policy.server):
        adapted = policy.adapted_to(replace(SPEC, cameras=()))
        adapted.plan(Request(tick=0, state=np.array([1, 0.5, 0.75]), history=(), instruction="go"))
    return requests[-1]["examples"][0]


def declared(address, robot, mapping=None, **options):
    policy = StarVlaPolicy(address, **{"normalization": "none", **options})
    with closing(policy.server):
        return policy.declare((mapping or Mapping()).present(robot).spec)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("none", [1, 0.5, 0.75]),
        ("min_max", [0, -0.5, 0]),
        ("q99", [1, -0.5, 0.75]),
        ("mean_std", [2, -0.25, 0.75]),
        ("{joints:min_max,gripper:binary}", [0, -0.5, 1]),
    ],
)
def test_the_state_is_normalised_as_in_training(mode, expected, statistics):
    with server(metadata(["joints", "gripper"])) as (address, requests):
        keys = [
            f"policy.address={address}",
            f"policy.normalization={mode}",
            f"policy.statistics={statistics}",
        ]
        policy = build(compose("serve", ["policy=starvla", *keys]).policy)
        assert example_sent(policy, requests)["state"].tolist() == [expected]


def test_a_raw_state_is_sent_unasked_only_to_a_server_without_statistics():
    with server(metadata(["joints", "gripper"])) as (address, requests):
        with pytest.raises(ConfigError, match=r"send_state=False.*`normalization`"):
            StarVlaPolicy(address)
        assert "state" not in example_sent(StarVlaPolicy(address, send_state=False), requests)
    with server(metadata(["joints", "gripper"], state_keys=[])) as (address, requests):
        assert "state" not in example_sent(StarVlaPolicy(address), requests)
    with server({"env": "starvla_policy_server"}) as (address, requests):
        assert example_sent(StarVlaPolicy(address), requests)["state"].tolist() == [[1, 0.5, 0.75]]


def test_statistics_and_modes_that_do_not_fit_are_refused(statistics, tmp_path):
    (other := tmp_path / "other.json").write_text(json.dumps({"franka": {"state": STATE}}))
    (empty := tmp_path / "empty.json").write_text(json.dumps({"new_embodiment": {"action": STATE}}))
    with server(metadata(PARTS)) as (address, _):
        for message, normalization, path in [
            ("minmax", "minmax", statistics),
            ("needs `statistics`", "q99", None),
            ("not for the robot 'new_embodiment'", "q99", other),
            ("no finite q01 or q99", "q99", empty),
            ("3 numbers, but this one has 6", "q99", statistics),
            ("a mode for each of", {"left_gripper": "binary"}, None),
        ]:
            with pytest.raises(ConfigError, match=message):
                declared(address, TWO_ARMS, normalization=normalization, statistics=path)


def test_two_arms_get_the_columns_that_the_server_names():
    backend, action = PointRobot(TWO_ARMS), np.array([1, 2, 3, 4, 5, 6]) / 16
    with server(metadata(PARTS), action) as (address, requests):
        policy = StarVlaPolicy(address, normalization="none")
        with closing(policy.server):
            run_episode(backend, policy, strategy="sync", horizon=2, max_ticks=6, instruction="go")
    assert (16 * backend.commands[5]).tolist() == [1, 2, 5, 3, 4, 6]
    assert requests[-1]["examples"][0]["state"].tolist() == [action.tolist()]


def test_keys_may_name_single_joints():
    with server(metadata(["grip.pos", "a.pos", "b.pos"], state_keys=["b.pos"])) as (address, _):
        spec = declared(address, SPEC)
    assert (names(spec.action), names(spec.state)) == (["grip", "a", "b"], ["b"])


def test_keys_that_may_mean_something_else_need_the_mapping():
    groups = {"gripper_close": ["grip"], "delta_joints": ["b", "a"]}
    with server(metadata(["delta_joints", "gripper_close"])) as (address, _):
        with pytest.raises(ConfigError, match=r"mapping.action={delta_joints:\[JOINTS\],gripper_close"):
            declared(address, SPEC)
        assert names(declared(address, SPEC, Mapping(state=groups)).action) == ["b", "a", "grip"]
        assert names(declared(address, SPEC, follow_keys=False).action) == ["a", "b", "grip"]
    with server(metadata(["joints", "gripper"])) as (address, _):
        for robot in (TWO_ARMS, replace(SPEC, action_kind=ActionKind.EE_DELTA)):
            with pytest.raises(ConfigError, match="Say which"):
                declared(address, robot)


def test_the_default_robots_keys_are_not_used_for_another(caplog):
    with server(metadata(PARTS, available_unnorm_keys=["new_embodiment", "franka"])) as (address, _):
        assert names(declared(address, SPEC, unnorm_key="franka").action) == ["a", "b", "grip"]
    assert "does not name the order" in caplog.text
