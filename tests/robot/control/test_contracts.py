"""Sensors, changing instructions, extras, rewards and mixed kinds of action, through the real protocol."""

import os
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from policyloop import (
    ActionKind,
    BackendFault,
    Camera,
    Channel,
    ConfigError,
    Controller,
    Mapping,
    MotionSettings,
    PolicyFault,
    RobotSpec,
    Sensor,
    StopReason,
    evaluate,
    run_episode,
)
from policyloop.robot.control.monitors.rules import TrackingError
from policyloop.robot.control.monitors.supervisor import Recovery, Supervisor
from policyloop.robot.control.spaces.joint import JointDelta
from policyloop.robot.policy import split_prediction
from policyloop.robot.transport import messages
from policyloop.robot.transport.client import PolicyClient
from policyloop.robot.transport.server import serving
from tests.fakes import LIMITED, SPEC, DirectLink, Planned, PointArm, PointRobot, creeping

DEPTH, WRENCH = Sensor("eye", "depth", (8, 8), unit="m"), Sensor("wrist/ft", "force", (3,), unit="N")
FEELING = structs.replace(SPEC, sensors=(DEPTH, WRENCH, Sensor("skin", "tactile", (2, 2), "uint8")))


class Feeling(PointRobot):
    """Depth grows by 0.1 m a column, and the force is the tick."""

    def __init__(self):
        super().__init__(FEELING)

    def observe(self):
        depth = np.tile(np.arange(8, dtype=np.float32) / 10, (8, 1))
        depth[0, 7] = np.nan
        force = np.full(3, len(self.commands), np.float32)
        sensors = {"eye": depth, "wrist/ft": force, "skin": np.ones((2, 2), np.uint8)}
        return replace(super().observe(), sensors=sensors)


def roll_out(backend, policy, **options):
    steps = []
    options = {"strategy": "sync", "horizon": 4, "max_ticks": 12, "on_step": steps.append, **options}
    return run_episode(backend, policy, **options), steps


def test_sensors_reach_the_policy_with_their_history():
    policy = creeping(robot=FEELING, history=(-2, 0))
    roll_out(Feeling(), policy)
    request = policy.requests[-1]
    assert [frame.sensors["wrist/ft"][0] for frame in request.history] == [6, 8]
    assert request.sensors["eye"][1] == pytest.approx(np.arange(8) / 10) and request.sensors["eye"][0, 7] == 0
    assert request.sensors["skin"].dtype == np.uint8


def test_a_policy_gets_only_its_own_sensors_in_its_own_name_size_and_unit():
    policy = creeping(sensors=(Sensor("range", "depth", (2, 2, 1), "uint16", "mm"),))
    roll_out(Feeling(), policy, mapping=Mapping(sensors={"range": "eye"}))
    assert {name: each.tolist() for name, each in policy.requests[-1].sensors.items()} == {
        "range": [[[200], [600]]] * 2
    }


def test_depth_follows_the_crop_and_flip_of_its_camera():
    mapping = Mapping(cameras={"top": {"source": "eye", "crop": [2, 0, 2, 4], "flip": "horizontal"}})
    policy = creeping(robot=mapping.present(FEELING).spec)
    roll_out(Feeling(), policy, mapping=mapping)
    assert policy.spec.cameras == (Camera("top", 2, 4),)
    assert policy.requests[-1].sensors["top"] == pytest.approx(np.array([[0.3, 0.2, 0.1, 0.0]] * 2))


@pytest.mark.parametrize(
    ("sensor", "words"),
    [
        (Sensor("nose", "smell", (1,)), r"reads the sensors \[nose\]"),
        (structs.replace(WRENCH, shape=(6,)), r"as \(6,\) N, but the robot's is \(3,\) N"),
        (structs.replace(WRENCH, unit="lbf"), "lbf"),
    ],
)
def test_a_sensor_that_does_not_fit_is_refused(sensor, words):
    with pytest.raises(ConfigError, match=words):
        roll_out(Feeling(), creeping(sensors=(sensor,)))


def test_a_reading_that_the_backend_leaves_out_is_a_fault():
    with pytest.raises(BackendFault, match="'eye' gave nothing"):
        roll_out(PointRobot(FEELING), creeping(robot=FEELING))


@pytest.mark.parametrize("robot", [FEELING, SPEC])
def test_an_older_client_is_refused_only_by_a_policy_that_it_would_misread(robot, monkeypatch):
    hello = messages.Hello
    with serving(creeping(robot=robot)) as address:
        older = type("messages", (), {**vars(messages), "Hello": lambda **keys: hello(token=keys["token"])})
        monkeypatch.setattr("policyloop.robot.transport.session.wire", older)
        if robot.sensors:
            with pytest.raises(ConfigError, match="Upgrade the client"):
                PolicyClient(address)
        else:
            PolicyClient(address).close()


def test_a_new_instruction_drops_the_chunk_and_replans():
    robot, policy = PointRobot(), creeping()
    with Controller(SPEC, policy, clock="virtual", strategy="sync", horizon=16) as controller:
        controller.reset(instruction="reach")
        steps = []
        for text in ["reach"] * 3 + ["lift"] * 3:
            controller.set_instruction(text)
            steps.append(controller.step(robot.observe()))
    assert [(step.instruction, step.chunk) for step in steps] == [("reach", 0)] * 3 + [("lift", 1)] * 3
    assert [(each.tick, each.instruction) for each in policy.requests[1:]] == [(0, "reach"), (3, "lift")]


def test_a_planner_changes_the_instruction_through_a_file(tmp_path):
    def plan(step):
        if text := {1: "hebe den Würfel\r\n", 3: "", 5: "put it down"}.get(step.tick):
            (tmp_path / "task.txt").write_text(text, encoding="utf-16")

    options = {"instruction": "reach", "instruction_file": tmp_path / "task.txt", "on_step": plan}
    result, _ = roll_out(PointRobot(), creeping(), **options)
    assert (result.instruction, result.instruction_changes) == (
        "reach",
        [(3, "hebe den Würfel"), (7, "put it down")],
    )


@pytest.mark.parametrize(("own", "second"), [("reach", ["reach", "lift"]), ("", ["lift"])])
def test_a_later_episode_starts_from_its_own_instruction_if_it_has_one(tmp_path, own, second):
    file, heard = tmp_path / "task.txt", []

    def plan(step):
        heard.append(step.instruction)
        if step.tick == 3:
            file.write_text("lift")
            os.utime(file, ns=(len(heard), len(heard)))

    options = {"instruction": own, "instruction_file": file, "subscribers": [plan]}
    evaluate(PointRobot(), creeping(), episodes=2, max_ticks=8, **options)
    assert list(dict.fromkeys(heard[8:])) == second


def test_nested_extras_get_dotted_names_and_others_are_left_out(caplog):
    reply = {"actions": [[0]], "timing": {"infer_ms": 3.0}, "steps": ["a", "b"], "ragged": [[1], [1, 2]]}
    assert split_prediction(reply) == ([[0]], {"timing.infer_ms": 3.0})
    assert "'steps', which is not recorded" in caplog.text


@pytest.mark.parametrize(("given", "heard"), [(None, ["step 0", "step 1", "step 2"]), ("mine", ["mine"] * 3)])
def test_a_backend_changes_the_instruction_unless_the_user_gave_one(given, heard):
    class Narrating(PointRobot):
        def observe(self):
            return replace(super().observe(), instruction=f"step {len(self.commands) // 4}")

    roll_out(Narrating(), policy := creeping(), instruction=given)
    assert [request.instruction for request in policy.requests[1:]] == heard


def test_extra_values_come_with_each_action_of_their_chunk():
    def plan(request):
        extras = {"progress": np.float32(request.tick / 8), "subtask": "lift", "goal": [1, 2], "none": None}
        return {"actions": np.zeros((16, 3)), **extras}

    _, steps = roll_out(PointRobot(), Planned(plan))
    assert [step.extras["progress"] for step in steps] == [0] * 4 + [0.5] * 4 + [1] * 4
    assert (steps[5].extras["subtask"], steps[5].extras["goal"].tolist()) == ("lift", [1, 2])


def test_a_mapping_with_no_actions_is_a_fault_that_names_the_key():
    with pytest.raises(PolicyFault, match="none is 'actions'"):
        roll_out(PointRobot(), Planned(lambda request: {"action": 0}))


@pytest.mark.parametrize(
    ("ending", "reason", "terminated"),
    [
        ({"success": True}, StopReason.SUCCESS, True),
        ({"terminated": True}, StopReason.FAILURE, True),
        ({"truncated": True}, StopReason.TIMEOUT, False),
        ({"truncated": True, "success": False}, StopReason.FAILURE, False),
    ],
)
def test_each_action_has_its_reward_and_the_last_says_how_it_ended(ending, reason, terminated):
    class Paying(PointRobot):
        def observe(self):
            tick = len(self.commands)
            return replace(super().observe(), reward=float(tick), **(ending if tick == 3 else {}))

    result, steps = roll_out(Paying(), creeping())
    assert ([step.reward for step in steps], result.reward, result.stop_reason) == ([1, 2, 3], 6, reason)
    assert [(step.terminated, step.truncated) for step in steps[:2]] == [(False, False)] * 2
    assert (steps[2].terminated, result.terminated, result.truncated) == (
        terminated,
        terminated,
        not terminated,
    )


WHEEL = Channel("x", "m", max_speed=0.3, max_acceleration=1.0, action_kind=ActionKind.JOINT_VELOCITY)
MOBILE = RobotSpec(name="mobile", rate_hz=30, state=LIMITED, action=(*LIMITED, WHEEL))


class Mobile(PointArm):
    """Its base does not measure where it is."""

    def __init__(self, **attributes):
        super().__init__(MOBILE, **attributes)

    def act(self, action):
        self.commands.append(action)
        self.state = action[:3]


def driving(robot=MOBILE, arm=(0.8, -0.5)):
    return DirectLink(Planned(lambda request: np.tile([*arm, 0.3, 0.5], (16, 1)), robot))


@pytest.mark.parametrize("speed_scale", [1, 0.5])
def test_a_velocity_base_carries_a_position_arm_and_ends_at_rest(speed_scale, tmp_path):
    robot = Mobile(start_pose={"a": 0.9})
    options = {"clock": robot.time, "stop_file": tmp_path / "STOP", "motion": MotionSettings(speed_scale)}
    monitor = Supervisor(Recovery(pose={"a": 0.0}), tracking=TrackingError())
    _, steps = roll_out(robot, driving(), max_ticks=20, monitor=monitor, **options)
    speeds = np.array(robot.commands)[:, 3]
    assert not speeds[: robot.reset_at].any() and speeds.max() == pytest.approx(0.3 * speed_scale)
    assert np.abs(np.diff(speeds)).max() <= 1 / 30 + 1e-9
    assert steps[-1].command == pytest.approx([0.8, -0.5, 0.3, 0.3])
    assert robot.commands[-1] == pytest.approx([0.8, -0.5, 0.3, 0.0])


def test_an_action_space_changes_the_arm_and_leaves_the_base(tmp_path):
    robot, options = Mobile(), {"action_space": JointDelta(), "stop_file": tmp_path / "STOP"}
    _, steps = roll_out(robot, driving(JointDelta().attach(MOBILE), (0.01, 0)), clock=robot.time, **options)
    assert steps[-1].command == pytest.approx([1.12, -0.5, 0.3, 0.3])


def test_a_policy_that_takes_the_base_for_a_position_is_refused(tmp_path):
    plain = structs.replace(MOBILE, action=(*LIMITED, Channel("x", "m")))
    with pytest.raises(ConfigError, match="'x' as joint_position, but the robot takes joint_velocity"):
        roll_out(robot := Mobile(), driving(plain), clock=robot.time, stop_file=tmp_path / "STOP")
