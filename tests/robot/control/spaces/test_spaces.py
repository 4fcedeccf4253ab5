import numpy as np
import pytest
from msgspec.structs import replace
from scipy.spatial.transform import Rotation

from policyloop import ActionKind, ConfigError, Observation, PolicySpec
from policyloop.robot.control.binding import Binding
from policyloop.robot.control.spaces.channels import no_increment
from policyloop.robot.control.spaces.end_effector import EeDelta, EePose
from policyloop.robot.control.spaces.joint import JointDelta, JointVelocity
from policyloop.robot.control.spaces.rotations import NOTATIONS
from policyloop.robot.spec import names
from policyloop.sim.kinematics import MujocoModels
from tests.arms import PAIR, READY, SO101, tool, with_channels

ROTATIONS = ["quaternion", "rotvec", "6d", "euler"]


def attached(kind, robot=SO101, **keys):
    space = kind(MujocoModels("so101"), **keys)
    space.attach(robot)
    return space


def angle(first, second):
    return Rotation.from_matrix(first.T @ second).magnitude()


def test_each_notation_is_the_documented_one():
    c, s = np.cos(0.6), np.sin(0.6)
    about_z, about_x = (
        np.array([[c, -s, 0], [s, c, 0], [0, 0, 1]]),
        np.array([[1, 0, 0], [0, c, -s], [0, s, c]]),
    )
    assert NOTATIONS["quaternion"].write(about_z) == pytest.approx([0, 0, np.sin(0.3), np.cos(0.3)])
    assert NOTATIONS["rotvec"].write(about_z) == pytest.approx([0, 0, 0.6])
    assert NOTATIONS["6d"].write(about_z) == pytest.approx([c, s, 0, -s, c, 0])
    assert NOTATIONS["euler"].write(about_z @ about_x) == pytest.approx([0.6, 0, 0.6])


@pytest.mark.parametrize("rotation", ROTATIONS)
def test_rewriting_never_changes_a_rotation(rotation):
    notation, rng = NOTATIONS[rotation], np.random.default_rng(0)
    straight_down = Rotation.from_euler("xyz", [0.4, np.pi / 2, -1]).as_matrix()
    for matrix in [np.eye(3), straight_down, *Rotation.from_quat(rng.normal(size=(40, 4))).as_matrix()]:
        numbers = notation.write(matrix)
        for written in (numbers, notation.nearest(numbers, rng.uniform(-9, 9, len(numbers)))):
            np.testing.assert_allclose(notation.read(written), matrix, atol=1e-9)


@pytest.mark.parametrize(("kind", "step"), [(JointDelta, 0.3), (JointVelocity, 0.01)])
def test_joint_increments_add_to_the_last_command_and_the_gripper_does_not(kind, step):
    space, action = kind(), np.full(6, 0.3)
    space.attach(SO101)
    command = space.to_command(action, READY)
    assert command == pytest.approx([*READY[:5] + step, 0.3])
    assert space.to_action(command, READY) == pytest.approx(action)
    with pytest.raises(ConfigError, match="action_space=None"):
        space.attach(replace(SO101, action_kind=ActionKind.JOINT_VELOCITY))


@pytest.mark.parametrize("rotation", ROTATIONS)
@pytest.mark.parametrize(("kind", "keys"), [(EePose, {}), (EeDelta, {}), (EeDelta, {"frame": "tool"})])
def test_an_action_leads_back_to_the_joints_it_describes(kind, keys, rotation):
    space, rng = attached(kind, rotation=rotation, **keys), np.random.default_rng(1)
    for command in READY + rng.uniform(-0.4, 0.4, (5, 6)):
        assert space.to_command(space.to_action(command, READY), READY) == pytest.approx(command, abs=1e-3)


def test_the_state_gains_the_measured_pose():
    space = EePose(MujocoModels(), "6d")
    spec, (position, axes) = space.attach(SO101), tool(READY)
    state = dict(zip(names(spec.state), space.view(Observation(READY, {}, 0)).state, strict=True))
    assert [state["elbow_flex"], state["ee_z"], state["ee_r32"]] == pytest.approx(
        [0.3, position[2], axes[2, 1]]
    )


@pytest.mark.parametrize("frame", ["base", "tool"])
def test_a_delta_is_on_the_axes_of_its_frame(frame):
    position, axes = tool(READY)
    basis = axes if frame == "tool" else np.eye(3)
    moved = attached(EeDelta, frame=frame).to_command(np.array([0.01, 0, 0, 0, 0, 0, 0.5]), READY)
    assert tool(moved)[0] - position == pytest.approx(0.01 * basis[:, 0], abs=1e-4)
    roll = basis.T @ axes[:, 0] * 0.2
    turned = attached(EeDelta, frame=frame).to_command(np.array([0, 0, 0, *roll, 0.5]), READY)
    assert angle(tool(turned)[1], axes @ Rotation.from_rotvec([0.2, 0, 0]).as_matrix()) < 0.02


def test_five_joints_meet_the_position_first_and_refuse_too_wrong_an_orientation():
    level = np.array([0, 0, 0, 0, 0, 0.5])
    space, (position, axes) = attached(EePose), tool(level)

    def sideways(turn):
        rotation = Rotation.from_rotvec([0, 0, turn]) * Rotation.from_matrix(axes)
        return space.to_command(np.array([*position, *rotation.as_rotvec(), 0.5]), level)

    assert np.linalg.norm(tool(sideways(0.3))[0] - position) < 2e-4
    assert sideways(0.4) is None


@pytest.mark.parametrize(
    ("rotation", "action"),
    [
        ("none", [0.6, 0, 0.1]),
        ("none", [1e300, 0, 0]),
        ("quaternion", [0.2, 0, 0.1, 0, 0, 0, 0]),
        ("6d", [0.2, 0, 0.1, 1, 0, 0, 2, 0, 0]),
        ("rotvec", [0.2, 0, 0.1, 1e300, 0, 0]),
    ],
)
@pytest.mark.parametrize("kind", [EePose, EeDelta])
def test_what_is_too_far_or_no_rotation_is_out_of_reach(kind, rotation, action):
    space = attached(kind, rotation=rotation)
    assert space.to_command(space.align(np.array([[*action, 0.5]]), READY)[0], READY) is None


def test_the_backends_ranges_bind_and_not_the_models():
    narrow = with_channels([replace(SO101.action[0], low=-0.3, high=0.3), *SO101.action[1:]])
    action = attached(EePose).to_action(READY + np.eye(6)[0] * 0.5, READY)
    assert attached(EePose).to_command(action, READY)[0] == pytest.approx(0.6, abs=1e-3)
    assert attached(EePose, narrow).to_command(action, READY) is None


@pytest.mark.parametrize("rotation", ["rotvec", "none"])
def test_deltas_around_a_circle_do_not_drift(rotation):
    space, joints = attached(EeDelta, rotation=rotation), READY
    for phase in np.arange(5 * 30) * 2 * np.pi / 30:
        travel = [0.006 * np.cos(phase), 0.006 * np.sin(phase), 0]
        joints = space.to_command(np.array([*travel, *[0] * (3 * (rotation != "none")), 0.5]), joints)
    assert joints == pytest.approx(READY, abs=1e-4)


@pytest.mark.parametrize("rotation", [*ROTATIONS, "none"])
def test_no_increment_moves_nothing_at_all(rotation):
    space = EeDelta(MujocoModels(), rotation=rotation)
    assert space.to_command(no_increment(space.attach(SO101)), READY)[:5].tolist() == READY[:5].tolist()


@pytest.mark.parametrize("held_by", ["reach", "safety"])
def test_deltas_do_not_wind_up(held_by):
    space, joints, forward = attached(EeDelta, rotation="none"), READY, np.array([0.01, 0, 0, 0.5])
    for _ in range(40):
        command = space.to_command(forward, joints)
        joints = joints if command is None or held_by == "safety" else command
    assert (command is None) == (held_by == "reach")
    back = space.to_command(forward * [-1, 1, 1, 1], joints)
    assert tool(back)[0][0] - tool(joints)[0][0] == pytest.approx(-0.01, abs=0.002)


def test_a_turn_that_the_arm_cannot_make_does_not_block_it():
    space, joints = attached(EeDelta), np.array([0, 0, 0, 0, 0, 0.5])
    for _ in range(40):
        joints = space.to_command(np.array([0, 0, 0, 0, 0, 0.05, 0.5]), joints)
        assert joints is not None


@pytest.mark.parametrize("rotation", ROTATIONS)
@pytest.mark.parametrize("pitch", [0.3, np.pi / 2 - 0.01], ids=["level", "down"])
def test_aligned_chunks_blend_across_every_wrap(rotation, pitch):
    """Two full turns, each chunk a little off the last, written as a policy would: without regard to it."""
    space, notation, rng = attached(EePose, rotation=rotation), NOTATIONS[rotation], np.random.default_rng(2)
    old = None
    for start in range(0, 128, 8):
        noise = Rotation.from_rotvec(rng.normal(0, 0.01, 3))
        turns = [noise * Rotation.from_euler("xyz", [0, pitch, 0.1 * (start + row)]) for row in range(16)]
        rows = np.array([[0.2, 0, 0.1, *notation.write(turn.as_matrix()), 0.5] for turn in turns])
        new = space.align(rows, READY)
        if old is not None:
            for blend, turn in zip((old[8:] + new[:8]) / 2, turns, strict=False):
                assert angle(notation.read(blend[3:-1]), turn.as_matrix()) < 0.1
        old = new


def test_a_flipped_quaternion_delta_is_aligned():
    rows = np.array([[0, 0, 0, 0.1, 0, 0, -0.99, 0.5]])
    assert attached(EeDelta, rotation="quaternion").align(rows, READY)[0, 3:].tolist() == [
        -0.1,
        0,
        0,
        0.99,
        0.5,
    ]


def test_two_arms_move_apart_from_each_other():
    space = EeDelta(MujocoModels({"left": "so101", "right": "so101"}), rotation="none")
    assert names(space.attach(PAIR).action)[2:] == [
        *("left_ee_dz", "right_ee_dx", "right_ee_dy", "right_ee_dz", "left_gripper", "right_gripper")
    ]
    command = space.to_command(np.array([0, 0, 0, 0, 0, 0.02, 0.1, 0.9]), np.tile(READY, 2))
    assert [*command[:6], command[11]] == [*READY[:5], 0.1, 0.9]
    assert tool(command[6:])[0] - tool(READY)[0] == pytest.approx([0, 0, 0.02], abs=1e-4)
    with pytest.raises(ConfigError, match=r"leaves out the joints \['right_shoulder_pan'"):
        EePose(MujocoModels({"left": "so101"})).attach(PAIR)


def test_the_binding_names_the_setting_and_refuses_relative_rotations():
    poses = EePose(MujocoModels(), "quaternion").attach(SO101)
    policy = PolicySpec.for_robot(poses, name="model", chunk_rows=4)
    Binding(poses, replace(policy, relative=("ee_x", "gripper")))
    with pytest.raises(ConfigError, match=r"\[ee_qw\] as an offset"):
        Binding(poses, replace(policy, relative=("ee_x", "ee_qw")))
    with pytest.raises(ConfigError, match=r"are ee_pose, but.*Pass an `action_space`"):
        Binding(SO101, policy)
    with pytest.raises(ConfigError, match=r"follow action_space\.rotation"):
        Binding(EePose(MujocoModels(), "euler").attach(SO101), policy)


@pytest.mark.parametrize("keys", [{"rotation": "matrix"}, {"frame": "world"}, {"position_tolerance": np.nan}])
def test_bad_settings_are_refused(keys):
    with pytest.raises(ConfigError, match=f"action_space.{next(iter(keys))}"):
        EeDelta(MujocoModels(), **keys)
