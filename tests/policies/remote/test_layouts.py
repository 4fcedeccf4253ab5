"""What each server is sent, and what becomes of its reply."""

from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from policyloop import ActionKind, Channel, ConfigError, run_episode
from policyloop.policies.remote.groot import GrootPolicy
from policyloop.policies.remote.openpi import OpenPiPolicy
from policyloop.policies.remote.starvla import StarVlaPolicy
from policyloop.robot.control.mapping import Mapping
from policyloop.robot.errors import PolicyFault, command_wording
from policyloop.robot.policy import Frame, Request
from tests.fakes import SPEC, PointRobot
from tests.peers import groot_peer, modality_config, websocket_peer

JOINT, HAND = "rad", "opening"


def play(policy, robot=SPEC, **mapping):
    backend = PointRobot(robot)
    with closing(policy.server):
        run_episode(
            backend, policy, strategy="sync", max_ticks=6, instruction="go", mapping=Mapping(**mapping)
        )
    return backend.commands[5].tolist()


def layout(node):
    if isinstance(node, dict):
        return {key: layout(item) for key, item in node.items()}
    if isinstance(node, list):
        return list(map(layout, node))
    return f"{node.dtype}{list(node.shape)}" if isinstance(node, np.ndarray) else node


def robot_of(units, **changes):
    channels = tuple(Channel(f"j{index}", unit) for index, unit in enumerate(units))
    return replace(SPEC, state=channels, action=channels, **changes)


@pytest.mark.parametrize(
    ("preset", "robot", "cameras", "sent"),
    [
        ("plain", SPEC, [], {"state": "float32[3]", "images": {"eye": "uint8[3, 8, 8]"}}),
        ("flat", SPEC, [], {"observation/state": "float32[3]", "observation/eye": "uint8[8, 8, 3]"}),
        (
            "aloha",
            robot_of(([JOINT] * 6 + [HAND]) * 2, rate_hz=50),
            ["cam_high", "cam_low"],
            {"state": "float32[14]", "images": {"cam_high": "uint8[3, 224, 224]"}},
        ),
    ],
)
def test_openpi_layouts(preset, robot, cameras, sent):
    row = np.arange(len(robot.action)) / 16
    with websocket_peer(lambda _: {"actions": row[None], "policy_timing": {}}) as (address, requests):
        assert play(OpenPiPolicy(address, preset), robot, cameras=dict.fromkeys(cameras, "eye")) == list(row)
    assert layout(requests[-1]) == {**sent, "prompt": "go"}


def test_droid_has_a_reversed_gripper_and_clipped_speeds():
    robot = robot_of([JOINT] * 7 + [HAND], rate_hz=15, action_kind=ActionKind.JOINT_VELOCITY)
    cameras = {"exterior_image_1_left": "eye", "wrist_image_left": "eye"}
    with websocket_peer(lambda _: {"actions": [[1.1, -0.5, 0, 0, 0, 0, 0, 0.2]]}) as (address, requests):
        assert play(OpenPiPolicy(address, "DROID"), robot, cameras=cameras) == [1, -0.5, 0, 0, 0, 0, 0, 1]
        with pytest.raises(ConfigError, match=r"are joint_velocity.*15 Hz"):
            play(OpenPiPolicy(address, "droid"), robot_of([JOINT] * 7 + [HAND]), cameras=cameras)
        with pytest.raises(ConfigError, match="reads 8 numbers and drives 8, but this robot has 3 and 3"):
            play(OpenPiPolicy(address, "droid"))
    assert requests[0]["observation/gripper_position"].tolist() == [1]
    assert layout(requests[0]) == {
        "observation/joint_position": "float32[7]",
        "observation/gripper_position": "float32[1]",
        **{f"observation/{name}": "uint8[224, 224, 3]" for name in cameras},
        "prompt": "go",
    }


FRANKA = np.array([0, -0.63, 0, -2.51, 0, 1.88, 0, 1], np.float32)
"""DROID's reset pose, with the gripper open."""
POSITIONS = [0.02, -0.6, 0.01, -2.45, 0, 1.9, 0.05, 0.9]
SPEEDS = [0.1, -0.7, 0, -1.05, 0, 0.9, 0.2, 0.1]


def ask_droid(preset, action, state=FRANKA):
    images = dict.fromkeys(["exterior_image_1_left", "wrist_image_left"], np.zeros((224, 224, 3), np.uint8))
    with websocket_peer(lambda _: {"actions": [action]}) as (address, _):
        policy = OpenPiPolicy(address, preset).adapted_to(robot_of([JOINT] * 7 + [HAND]))
        with closing(policy.server):
            chunk = policy.plan(Request(tick=0, state=state, history=(Frame(0, state, images),)))
    return policy.spec.action_kind, chunk[0].tolist()


def test_droid_positions_are_not_clipped_and_speeds_are():
    assert ask_droid("droid_position", POSITIONS) == ("joint_position", [*POSITIONS[:7], 0])
    assert ask_droid("droid", SPEEDS) == ("joint_velocity", [0.1, -0.7, 0, -1, 0, 0.9, 0.2, 1])


@command_wording()
def test_the_wrong_droid_preset_is_refused_and_the_right_one_is_named():
    with pytest.raises(PolicyFault, match=r"-2\.45.*policy.preset=droid_position action_space=native"):
        ask_droid("droid", POSITIONS)
    stretched = np.array([0, 0.2, 0, -1.3, 0, 1.4, 0, 1], np.float32)
    with pytest.raises(PolicyFault, match="preset=droid_position action"):
        ask_droid("droid", stretched.tolist(), stretched)
    with pytest.raises(PolicyFault, match=r"policy\.preset=droid action_space=joint_velocity"):
        ask_droid("droid_position", SPEEDS)


def test_positions_taken_for_speeds_stop_the_run_before_any_command():
    backend = PointRobot(robot_of([JOINT] * 7 + [HAND], rate_hz=15, action_kind=ActionKind.JOINT_VELOCITY))
    mapping = Mapping(cameras={"exterior_image_1_left": "eye", "wrist_image_left": "eye"})
    with websocket_peer(lambda _: {"actions": [POSITIONS]}) as (address, _):
        policy = OpenPiPolicy(address, "droid")
        with closing(policy.server), pytest.raises(PolicyFault, match="droid_position"):
            run_episode(backend, policy, mapping=mapping, max_ticks=3)
    assert not len(backend.commands)


def test_libero_images_are_turned():
    robot, state = robot_of([JOINT] * 8), np.zeros(8, np.float32)
    image = np.zeros((224, 224, 3), np.uint8)
    image[0, 0] = 1, 2, 3
    frame = Frame(0, state, {"image": image, "wrist_image": image})
    with websocket_peer(lambda _: {"actions": np.ones((10, 7))}) as (address, requests):
        policy = OpenPiPolicy(address, "libero").adapted_to(replace(robot, action=robot.action[:7]))
        with closing(policy.server):
            assert policy.plan(Request(tick=0, state=state, history=(frame,))).shape == (10, 7)
    assert requests[0]["observation/wrist_image"][-1, -1].tolist() == [1, 2, 3]
    assert requests[0]["observation/state"].shape == (8,)


ARM, GRIP = np.tile([0.125, 0.25], (4, 1)), np.full((4, 1), 0.5)
NESTED = {
    "video": {"eye": "uint8[1, 2, 8, 8, 3]"},
    "state": {"arm": "float32[1, 1, 2]", "gripper": "float32[1, 1, 1]"},
    "language": {"annotation.task": [["go"]]},
}


@pytest.mark.parametrize("generation", ["n1.6", "n1.7"])
def test_later_groot_servers_get_nested_batches_with_history(generation):
    config = modality_config(generation, video=(-2, 0), action=("gripper", "arm"))
    reply = [{"arm": ARM[None], "gripper": GRIP[None]}, {}]
    with groot_peer(lambda _: reply, generation, config) as (address, requests):
        assert play(GrootPolicy(address)) == [0.125, 0.25, 0.5]
    assert layout(requests[-1]) == {
        "endpoint": "get_action",
        "data": {"observation": NESTED, "options": None},
    }
    assert np.diff(requests[-1]["data"]["observation"]["video"]["eye"][0, :, 0, 0, 0]) == 2
    assert {"endpoint": "reset", "data": {"options": None}} in requests


def test_groot_n1_5_gets_flat_keys_and_may_squeeze_its_reply():
    with groot_peer(lambda _: {"action.arm": ARM, "action.gripper": GRIP[:, 0]}, "n1.5") as (
        address,
        requests,
    ):
        assert play(GrootPolicy(address)) == [0.125, 0.25, 0.5]
    assert layout(requests[-1]["data"]) == {
        "video.eye": "uint8[1, 8, 8, 3]",
        "state.arm": "float32[1, 2]",
        "state.gripper": "float32[1, 1]",
        "annotation.task": ["go"],
    }


def test_groots_groups_come_from_the_mapping_when_they_are_not_obvious():
    config = modality_config("n1.7", state=("left", "right"), action=("left", "right"))
    reply = [{"action.left": ARM[None], "action.right": GRIP[None]}, {}]
    with groot_peer(lambda _: reply, config=config) as (address, requests):
        with pytest.raises(ConfigError, match=r"mapping.state={left:\[JOINTS\],right"):
            play(GrootPolicy(address))
        groups = {"right": ["a"], "left": ["grip", "b"]}
        assert play(GrootPolicy(address, flat=True), state=groups) == [0.5, 0.25, 0.125]
    assert requests[-1]["data"]["observation"]["state.left"].tolist() == [[[0.125, 0.25]]]


def test_starvla_gets_its_image_size_and_statistics():
    metadata = {"available_unnorm_keys": ["franka", "so101"], "training_obs_image_size": [4, 6]}
    reply = {"ok": True, "data": {"actions": np.full((1, 8, 3), 0.5)}}
    with websocket_peer(lambda _: reply, metadata) as (address, requests):
        assert (
            play(StarVlaPolicy(address, "so101", options={"use_ddim": True}, normalization="none"))
            == [0.5] * 3
        )
        with pytest.raises(ConfigError, match=r"`unnorm_key` to one of \['franka', 'so101'\]"):
            StarVlaPolicy(address)
    example = {"image": ["uint8[4, 6, 3]"], "lang": "go", "state": "float32[1, 3]"}
    assert layout(requests[-1]) == {"examples": [example], "unnorm_key": "so101", "use_ddim": True}
