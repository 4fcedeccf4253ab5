"""Menagerie's FR3, UR5e and Robotiq 2F-85, and Trossen's WidowX AI, whose files are not edited."""

import math
from importlib.metadata import distribution

import mujoco
import numpy as np
import pytest

from policyloop.robot.control.spaces.end_effector import EeDelta
from policyloop.robot.data.reader import Dataset
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import names
from policyloop.robot.testing import BackendContract
from policyloop.sim.backend import SimBackend
from policyloop.sim.kinematics import MujocoModels
from tests.commands import policyloop, results
from tests.frankas import ROBOTIQ, UR5E, franka_backend, franka_deltas, franka_scene

pytestmark = pytest.mark.slow

PAIR = f"""<mujoco>
  <option integrator="implicitfast"/>
  <asset><model name="ur" file="{UR5E}"/></asset>
  <worldbody>
    <body pos="0 1 0"><attach model="ur" body="base" prefix="left/"/></body>
    <body pos="0 -1 0"><attach model="ur" body="base" prefix="right/"/></body>
  </worldbody>
</mujoco>"""
SAG_M = 0.007
"""How far the stock Franka's servos let its hand sink under gravity."""
LOWER = "def lower(request):\n    return [[0, 0, -0.004, 0, 0, 0, 1]] * 8\n"
BEND = "def bend(request):\n    return [[0, 0.6, 0, -1.57, 0, 1.57, -0.78, 1]] * 8\n"


def follow(backend, space, action, ticks):
    command = backend.world.joints
    for _ in range(ticks):
        command = space.to_command(np.array(action, float), command)
        backend.act(command)
    for _ in range(30):
        backend.act(command)
    return backend.observe()


def saved(source, path):
    """Write an MjSpec out, with its meshes named by their full paths."""
    source.meshdir = ""
    source.compile()
    path.write_text(source.to_xml())
    return path


def opened(path):
    source = mujoco.MjSpec.from_file(str(path))
    for mesh in source.meshes:
        mesh.name = mesh.name or mesh.file.rpartition(".")[0]
        mesh.file = str(path.parent / "assets" / mesh.file)
    return source


class TestUr5e(BackendContract):
    move_s = 1.0

    def make_backend(self):
        return SimBackend(model=UR5E, cameras=[])


def test_the_robotiq_opens_as_its_control_falls():
    backend = SimBackend(model=ROBOTIQ, cameras=[])
    data = backend.world.data
    for opening, control, gap in ((0, 255, 0.0), (1, 0, 0.085), (0.5, 127.5, 0.045)):
        for _ in range(30):
            backend.act(np.array([opening]))
        assert data.ctrl[0] == pytest.approx(control, abs=0.01)
        assert backend.observe().state[0] == pytest.approx(opening, abs=0.03)
        pads = math.dist(data.geom("left_pad1").xpos, data.geom("right_pad1").xpos) - 0.008
        assert pads == pytest.approx(gap, abs=0.004)


def test_a_widowx_has_one_opening_for_its_two_carriages():
    scene = distribution("trossen-arm-sim").locate_file("trossen_arm_sim/assets/wxai_follower.xml")
    backend = SimBackend(model=scene, cameras=[], grippers="auto")
    space = EeDelta(MujocoModels(scene=scene))
    space.attach(backend.spec)
    assert space.view(backend.observe()).state[7:10] == pytest.approx(backend.world.data.site("ee_site").xpos)
    follow(backend, space, [0, 0, 0, 0, 0, 0, 0.5], 1)
    assert backend.world.data.qpos[6:] == pytest.approx([0.022, 0.022], abs=0.002)


def test_a_ur5e_with_a_robotiq_is_moved_by_the_point_between_its_fingers(tmp_path):
    arm = opened(UR5E)
    arm.option.cone, arm.option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 10  # As the gripper's file asks.
    arm.attach(opened(ROBOTIQ), prefix="hand/", site="attachment_site")
    scene = saved(arm, tmp_path / "scene.xml")
    backend, space = SimBackend(model=scene, cameras=[]), EeDelta(MujocoModels(scene=scene))
    assert names(space.attach(backend.spec).action)[-1] == "hand/fingers_actuator"
    start = backend.world.data.site("hand/pinch").xpos.copy()
    assert space.view(backend.observe()).state[7:10] == pytest.approx(start)
    seen = follow(backend, space, [0.003, 0, 0.002, 0, 0, 0, 0.3], 20)
    assert backend.world.data.site("hand/pinch").xpos - start == pytest.approx([0.06, 0, 0.04], abs=0.015)
    assert seen.state[-1] == pytest.approx(0.3, abs=0.03)


def test_a_ur5e_on_torque_motors_holds_and_follows_with_the_default_gains(tmp_path):
    arm = opened(UR5E)
    for actuator in arm.actuators:
        actuator.set_to_motor()
        actuator.ctrlrange = actuator.forcerange
    backend = SimBackend(model=saved(arm, tmp_path / "scene.xml"), cameras=[])
    assert len(backend.world.pd_gains) == 6
    start = backend.observe().state
    for target in [start] * 10 + list(np.linspace(start, start + 0.4, 20)) + [start + 0.4] * 10:
        backend.act(target)
        assert backend.observe().state == pytest.approx(target, abs=0.04)
    assert backend.observe().state == pytest.approx(start + 0.4, abs=0.002)


def test_two_attached_arms_start_at_home_and_have_an_end_effector_each(tmp_path):
    (scene := tmp_path / "scene.xml").write_text(PAIR)
    backend, space = SimBackend(model=scene, cameras=[]), EeDelta(MujocoModels(scene=scene), rotation="none")
    assert backend.observe().state == pytest.approx([-1.5708, -1.5708, 1.5708, -1.5708, -1.5708, 0] * 2)
    assert names(space.attach(backend.spec).action)[::3] == ["left/ee_dx", "right/ee_dx"]
    left, right = (backend.world.data.site(f"{side}/attachment_site").xpos for side in ("left", "right"))
    follow(backend, space, [0, 0, 0.002, 0, 0, -0.002], 20)
    assert left - right == pytest.approx([0, 2, 0.08], abs=0.003)


def test_a_franka_under_deltas_feels_and_sees_what_it_reaches(tmp_path):
    scene = franka_scene(tmp_path)
    with franka_backend(scene) as backend:
        space = franka_deltas(scene)
        robot = space.attach(backend.spec)
        height = names(robot.state).index("ee_z")
        hand = backend.world.data.body("hand").xpos[2]
        # Franka Robotics puts the hand's centre point 103.4 mm from the flange.
        assert space.view(backend.observe()).state[height] == pytest.approx(hand - 0.1034, abs=0.001)
        free = follow(backend, space, [0, 0, -0.004, 0, 0, 0, 1], 15)
        assert backend.world.data.body("hand").xpos[2] == pytest.approx(hand - 0.06 - SAG_M, abs=0.002)
        assert free.sensors["wrist_force"] == pytest.approx([0, 0, -0.981], abs=0.05)
        pressed = follow(backend, space, [0, 0, -0.004, 0, 0, 0, 1], 8)
        assert pressed.sensors["wrist_force"][2] > 10
        assert np.abs(pressed.sensors["front"] - free.sensors["front"]).max() > 0.1
        (arm,) = MujocoModels(scene, site="hand").arms(backend.spec, "key")
        assert arm.pose(pressed.state[:7]).position == pytest.approx(backend.world.data.body("hand").xpos)
        with pytest.raises(ConfigError, match="Did you mean 'hand'"):
            MujocoModels(scene, site="hnad").arms(backend.spec, "key")


def evaluate(folder, source, *keys):
    (folder / "policy.py").write_text(source)
    target = f"policy.target={folder / 'policy.py'}:{source.split()[1].partition('(')[0]}"
    scene = [f"backend.model={franka_scene(folder)}", "backend.cameras=[]"]
    policyloop(
        "eval", *scene, "policy=python", target, "episodes=1", "max_ticks=30", f"out={folder / 'run'}", *keys
    )
    return results(folder / "run")["episodes"][0]


def test_a_floor_stops_a_frankas_deltas_with_no_key_for_its_model(tmp_path):
    evaluate(tmp_path, LOWER, "action_space=ee_delta", "workspace=box", "workspace.floor=0.47")
    dataset = Dataset(tmp_path / "run/dataset")
    heights = dataset.columns(0)["observation.state"][:, names(dataset.spec.state).index("ee_z")]
    assert heights[[0, -1]] == pytest.approx([0.521, 0.471 - SAG_M], abs=0.002)


def test_keep_out_stops_a_franka_with_no_key_for_its_model(tmp_path):
    box = ["monitor.keep_out.low=[0,-1,0]", "monitor.keep_out.high=[1,1,0.45]"]
    episode = evaluate(tmp_path, BEND, "monitor=keep_out", *box)
    assert "keep-out box" in str(episode)
