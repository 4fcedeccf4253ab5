"""Each kind of actuator and gripper, in small scenes."""

import mujoco
import numpy as np
import pytest

import policyloop as pl
from policyloop.robot.control.spaces.end_effector import EeDelta
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import ActionKind, names
from policyloop.sim.backend import SimBackend
from policyloop.sim.gym.env import TaskEnv
from policyloop.sim.kinematics import MujocoModels
from policyloop.sim.tasks import Task
from tests.commands import policyloop, results

SCENE = """<mujoco>
  <compiler angle="radian"/><option integrator="{integrator}"/>
  <default><joint armature="0.02" damping="0.5"/><geom contype="0" conaffinity="0" size="0.02"/></default>
  <worldbody><body pos="0 0 0.5">{base}<geom/>
    <body><joint name="lift" axis="0 1 0" {stops}/><geom type="capsule" fromto="0 0 0 0.3 0 0"/>
      <body name="palm" pos="0.3 0 0"><geom/>{fingers}</body>
    </body>
  </body></worldbody>
  <actuator>{lift}{hand}</actuator>{extra}
</mujoco>"""
LIFT = '<position joint="lift" kp="2000" kv="60"/>'
SPLIT = '<fixed name="split"><joint joint="finger_a" coef="{}"/><joint joint="finger_b" coef="{}"/></fixed>'
COUPLED = '<equality><joint joint1="finger_b" joint2="finger_a" polycoef="0 {} 0 0 0"/></equality>'
ON_TENDON = f"<tendon>{SPLIT.format(0.5, 0.5)}</tendon>{COUPLED.format(1)}"
SHIFTED = 'biastype="affine" gainprm="20" biasprm="-1000 -2000 -60"'
ON_A = '<position joint="finger_a" kp="200" kv="5"/>'


def finger(name, y, joint):
    return f'<body pos="0 {y} 0"><joint name="{name}" {joint}/><geom name="{name}" pos="0.1 0 0"/></body>'


def slides(y, axis_a, axis_b, range_b="0 0.04"):
    first = finger("finger_a", y, f'type="slide" axis="0 {axis_a} 0" range="0 0.04"')
    return first + finger("finger_b", -y, f'type="slide" axis="0 {axis_b} 0" range="{range_b}"')


def general(gain, bias):
    law = f'biastype="affine" gainprm="{gain}" biasprm="{bias} -200 -10"'
    return f'<general name="hand" tendon="split" ctrlrange="0 255" {law}/>'


OUTWARD, INWARD, SAME_AXIS = slides(0.01, 1, -1), slides(0.05, -1, 1), slides(0.01, 1, 1, "-0.04 0")
HINGED = "".join(
    finger(name, 0.05 * side, f'axis="0 0 {-side}" range="0 0.4"')
    for name, side in (("finger_a", 1), ("finger_b", -1))
)
CARRIED = f'<body><joint name="slider" type="slide" axis="1 0 0" range="0 0.04"/><geom/>{INWARD}</body>'
FOLLOWING = COUPLED.format(1) + '<equality><joint joint1="finger_a" joint2="slider"/></equality>'
GRIPPERS = {
    "tendon": (OUTWARD, general(8 / 255, 0), ON_TENDON, "hand"),
    "tendon that closes as it lengthens": (INWARD, general(8 / 255, 0), ON_TENDON, "hand"),
    "control that runs against the tendon": (OUTWARD, general(-8 / 255, 8), ON_TENDON, "hand"),
    "torque motor on a tendon": (INWARD, '<motor tendon="split" ctrlrange="-20 20"/>', ON_TENDON, "split"),
    "coupled": (OUTWARD, ON_A, COUPLED.format(1), "finger_a"),
    "coupled with a sign": (SAME_AXIS, ON_A, COUPLED.format(-1), "finger_a"),
    "hinged, closing at the high end": (HINGED, ON_A, COUPLED.format(1), "finger_a"),
    "on a slider that carries them": (CARRIED, ON_A.replace("finger_a", "slider"), FOLLOWING, "slider"),
    "an actuator on each finger": (SAME_AXIS, ON_A + ON_A.replace("_a", "_b"), "", "gripper"),
}


@pytest.fixture
def scene(tmp_path):
    def write(**parts):
        plain = dict.fromkeys(("base", "fingers", "hand", "extra"), "")
        plain |= {"lift": LIFT, "stops": 'range="-1.5 1.5"', "integrator": "implicitfast"}
        (tmp_path / "scene.xml").write_text(SCENE.format(**plain | parts))
        return tmp_path / "scene.xml"

    return write


def hold(backend, action, ticks=30):
    for _ in range(ticks):
        backend.act(np.array(action, float))
    return backend.observe().state


def gap(backend):
    return backend.world.data.geom("finger_a").xpos[1] - backend.world.data.geom("finger_b").xpos[1]


@pytest.mark.parametrize("kind", GRIPPERS)
def test_two_fingers_are_one_opening_from_closed_to_open(scene, kind):
    fingers, hand, extra, name = GRIPPERS[kind]
    grippers = None if "tendon" in kind else "auto"
    backend = SimBackend(model=scene(fingers=fingers, hand=hand, extra=extra), cameras=[], grippers=grippers)
    assert [(c.name, c.unit) for c in backend.spec.action] == [("lift", "rad"), (name, "opening")]
    for opening in (1, 0, 0.25):
        width = pytest.approx(0.02 + 0.08 * opening, abs=0.003)
        assert hold(backend, [0, opening])[1] == pytest.approx(opening, abs=0.02)
        assert gap(backend) == width
        backend.reset(0)
        backend.world.pose_arm(np.array([0, opening]))
        assert gap(backend) == width


@pytest.mark.parametrize("kind", ["coupled", "an actuator on each finger"])
def test_a_scene_of_plain_servos_keeps_its_fingers_in_metres_and_says_so(scene, kind):
    fingers, hand, extra, _ = GRIPPERS[kind]
    backend = SimBackend(model=scene(fingers=fingers, hand=hand, extra=extra), cameras=[])
    assert (backend.spec.action[1].name, backend.spec.action[1].unit) == ("finger_a", "m")
    assert hold(backend, [0, 0.03, -0.03][: len(backend.spec.action)])[1] == pytest.approx(0.03, abs=1e-3)
    assert "finger_a" in backend.details["grippers"] and "auto" in backend.details["grippers"]


def test_a_velocity_servo_beside_a_position_servo_damps_it_as_in_the_file(scene):
    pair = '<velocity joint="lift" kv="10" gear="2"/><position joint="lift" kp="300" kv="5"/>'
    path = scene(lift=pair, extra='<keyframe><key name="home" qpos="0.2" ctrl="0 0.2"/></keyframe>')
    backend, model = SimBackend(model=path, cameras=[]), mujoco.MjModel.from_xml_path(str(path))
    model.opt.timestep, data = backend.world.model.opt.timestep, mujoco.MjData(model)
    data.qpos, data.ctrl = 0.2, [0, 0.5]
    mujoco.mj_step(model, data, round(0.1 / model.opt.timestep))
    assert 0.25 < data.qpos[0] < 0.45
    assert hold(backend, [0.5], ticks=3) == pytest.approx(data.qpos, abs=1e-6)


def test_parts_that_move_together_without_closing_are_no_gripper(scene):
    parallel = scene(fingers=slides(0.01, 1, 1), hand=general(8 / 255, 0), extra=ON_TENDON)
    backend = SimBackend(model=parallel, cameras=[])
    hand = backend.spec.action[1]
    assert (hand.unit, hand.low, hand.high) == ("m", 0, 0.04)
    assert hold(backend, [0, 0.03])[1] == pytest.approx(0.03, abs=1e-3)


def test_the_key_chooses_grippers_and_their_ends(scene):
    model = scene(fingers=OUTWARD, hand=ON_A, extra=COUPLED.format(1))
    assert SimBackend(model=model, cameras=[], grippers=[]).spec.action[1].unit == "m"
    backend = SimBackend(model=model, cameras=[], grippers={"lift": [1.0, -0.5]})
    assert [channel.unit for channel in backend.spec.action] == ["opening", "m"]
    hold(backend, [0, 0])
    assert backend.world.data.joint("lift").qpos == pytest.approx(1.0, abs=0.01)
    assert backend.details == {"grippers": "lift is closed at 1 and open at -0.5"}


@pytest.mark.parametrize(
    ("lift", "limits"),
    [
        ('<position joint="lift" kp="200" kv="6" gear="-3" ctrlrange="-3 1.5"/>', (-0.5, 1)),
        ('<position joint="lift" kp="2000" kv="60" timeconst="0.05"/>', (-1.5, 1.5)),
        (f'<general joint="lift" {SHIFTED} ctrlrange="0 150"/>', (-0.5, 1)),
        ('<motor joint="lift" gear="-10" ctrlrange="-1 1"/>', (-1.5, 1.5)),
    ],
)
def test_a_target_is_the_joints_position_however_the_actuator_is_scaled(scene, lift, limits):
    backend = SimBackend(model=scene(lift=lift), cameras=[])
    assert (backend.spec.action[0].low, backend.spec.action[0].high) == pytest.approx(limits)
    assert hold(backend, [0.7]) == pytest.approx(0.7, abs=0.002)
    backend.world.pose_arm(np.array([-0.4]))
    assert hold(backend, [-0.4], ticks=1) == pytest.approx(-0.4, abs=0.002)


def test_a_hinge_without_stops_turns_on(scene):
    backend = SimBackend(model=scene(stops=""), cameras=[])
    assert (backend.spec.action[0].low, backend.spec.action[0].high) == (None, None)
    assert hold(backend, [9]) == pytest.approx(9, abs=0.01)


def test_a_torque_motor_follows_the_stated_law_within_its_limit(scene):
    model = scene(lift='<motor joint="lift" gear="2" ctrlrange="-5 5"/>', integrator="Euler")
    backend = SimBackend(model=model, cameras=[], kp=30, kd={"l*": 2})
    assert "lift kp=30 kd=2" in backend.details["torque motors"]
    backend.world.data.qfrc_applied[0] = 3
    assert hold(backend, [0.2], ticks=60) == pytest.approx(0.2 + 3 / 30, abs=1e-3)
    hold(backend, [-1.4], ticks=1)
    assert backend.world.data.qfrc_actuator[0] == pytest.approx(-10)


def test_rate_and_limits_are_keys(scene):
    model = scene(fingers=OUTWARD, hand=general(8 / 255, 0), extra=ON_TENDON)
    backend = SimBackend(model=model, cameras=[], rate_hz=50, max_speed=1.5, max_acceleration={"hand": 7})
    limits = [(channel.max_speed, channel.max_acceleration) for channel in backend.spec.action]
    assert limits == [(1.5, 90), (25, 7)]
    hold(backend, [0, 0], ticks=10)
    assert (backend.spec.rate_hz, backend.world.data.time) == (50, pytest.approx(0.2))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rate_hz": 0}, "rate_hz.* must be a positive number"),
        ({"max_speed": {"lfit": 1}}, "Did you mean 'lift'"),
        ({"max_speed": [1, 2]}, "max_speed.* must be a positive number"),
        ({"kp": 10}, "are for torque motors"),
        ({"grippers": "lift"}, "must be a list"),
        ({"grippers": ["jaw"]}, "jaw"),
        ({"grippers": {"lift": [0, 255]}}, "from -1.5 to 1.5 rad"),
    ],
)
def test_a_bad_key_is_explained(scene, keys, message):
    with pytest.raises(ConfigError, match=message):
        SimBackend(model=scene(), cameras=[], **keys)


BASE = '<joint name="drive" type="slide" axis="1 0 0"/>'
DRIVES = [
    '<velocity joint="drive" kv="500" gear="2" ctrlrange="-1 1"/>',
    '<intvelocity joint="drive" kp="5000" kv="200" ctrlrange="-0.5 0.5" actrange="-9 9"/>',
]


class Constant(pl.Policy):
    def __init__(self, robot, action):
        self.spec, self._action = pl.PolicySpec.for_robot(robot, name="constant", chunk_rows=8), action

    def plan(self, request):
        return np.tile(self._action, (8, 1))


def run(backend, action, action_space=None):
    robot = action_space.attach(backend.spec) if action_space else backend.spec
    pl.run_episode(backend, Constant(robot, action), max_ticks=30, action_space=action_space)


@pytest.mark.parametrize("drive", DRIVES)
def test_a_velocity_base_carries_a_position_arm(scene, drive):
    backend = SimBackend(model=scene(base=BASE, hand=drive), cameras=[])
    assert backend.spec.action_kinds == (ActionKind.JOINT_POSITION, ActionKind.JOINT_VELOCITY)
    assert (backend.spec.action[1].low, backend.spec.action[1].high) == (-0.5, 0.5)
    run(backend, [0.5, 0.3])
    assert backend.observe().state == pytest.approx([0.5, 0.3], abs=0.03)


def test_end_effector_poses_are_relative_to_a_mobile_base(scene):
    model = scene(base=BASE, hand=DRIVES[0])
    backend, space = (
        SimBackend(model=model, cameras=[]),
        EeDelta(MujocoModels(model, "palm"), rotation="none"),
    )
    assert names(space.attach(backend.spec).action) == ["ee_dx", "ee_dy", "ee_dz", "drive"]
    run(backend, [0, 0, 0.001, 0.3], action_space=space)
    assert space.view(backend.observe()).state[1:] == pytest.approx([0.3, 0.3, 0, 0.53], abs=0.02)


def test_a_task_as_an_environment_has_its_own_reward_and_no_false_stops(scene):
    class Turn(Task):
        def outcome(self, world):
            return None

        def reward(self, world):
            return -2

    Turn.scene = scene(stops="")
    env = TaskEnv(Turn(), cameras=[])
    assert env.reset(seed=0)[0] in env.observation_space
    assert np.array([50.0]) in env.action_space
    assert env.step(np.array([1.0]))[1] == -2


TASK = """
import mujoco
import numpy as np
from policyloop.sim.tasks import Task

class Raise(Task):
    def outcome(self, world):
        return True if abs(world.joints[0] - 4) < 0.01 else None

    def reward(self, world):
        return 0.5

    def expert_action(self, world):
        return np.minimum(world.joints + 0.5, 4)
"""


@pytest.mark.slow
def test_the_keys_reach_the_backend_and_the_expert(scene, tmp_path):
    (tmp_path / "task.py").write_text(TASK)
    model = scene(lift='<motor joint="lift"/>', stops="")
    keys = [f"backend.model={model}", "backend.cameras=[]"]
    keys += ["backend.rate_hz=50", "backend.kp={lift: 80}", "backend.max_speed=2", "policy=expert"]
    keys += ["task=python", f"task.target={tmp_path / 'task.py'}:Raise", "episodes=1"]
    policyloop("eval", *keys, f"out={tmp_path / 'run'}")
    (episode,) = results(tmp_path / "run")["episodes"]
    assert episode["success"]
    assert 100 <= episode["ticks"] < 130, "4 rad take 2 s"
    assert episode["reward"] == 0.5 * episode["ticks"]
