"""backend=lerobot with LeRobot's own LeKiwi driver, and with a robot that has depth and forces.

No twin has wheels, so here the driver's bus is a table of registers.
"""

import json
import os
from contextlib import closing
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from lerobot.robots import Robot, RobotConfig
from lerobot.robots.lekiwi import LeKiwi

from policyloop import ActionKind, run_episode
from policyloop.hw.lerobot_adapter import backend
from policyloop.hw.lerobot_adapter.backend import LeRobotArm
from policyloop.robot.control.mapping import Mapping
from policyloop.robot.errors import PolicyFault
from policyloop.robot.policy import AdaptivePolicy
from policyloop.robot.spec import names
from tests.interop.test_lerobot_robot import joints
from tests.twins import JOINTS, wait_until

WHEELS = [f"base_{side}_wheel" for side in ("left", "back", "right")]
MOTORS = [*(f"arm_{name}" for name in JOINTS), *WHEELS]
BASE = {name: {"unit": "m/s", "range": [-0.2, 0.2]} for name in ("x.vel", "y.vel")}
BASE["theta.vel"] = {"unit": "deg/s", "range": [-60, 60]}


class Registers:
    """Mixed into LeRobot's bus. The wheels still hold the velocity that a killed program left in them."""

    is_connected, is_calibrated = False, True
    table: ClassVar = {}
    spinning_when_powered: ClassVar = []

    def connect(self, handshake=True):
        self.is_connected = True

    def disconnect(self, disable_torque=True):
        self.is_connected = False

    def sync_read(self, name, motors=None, *, normalize=True, num_retry=0):
        if name == "Present_Position" and not normalize:
            return dict.fromkeys(motors or self.motors, 2048)
        return {
            motor: self.table.get((name.replace("Present", "Goal"), motor), 0)
            for motor in motors or self.motors
        }

    def sync_write(self, name, values, *, normalize=True, num_retry=0):
        self.table.update({(name, motor): value for motor, value in values.items()})

    def enable_torque(self, *_, **__):
        self.spinning_when_powered.append(any(wheels()))

    def write(self, *_, **__):
        pass

    disable_torque = configure_motors = write


def wheels():
    return [Registers.table["Goal_Velocity", wheel] for wheel in WHEELS]


@pytest.fixture
def lekiwi(tmp_path, monkeypatch):
    ends = {"drive_mode": 0, "homing_offset": 0, "range_min": 900, "range_max": 3100}
    (tmp_path / "kiwi.json").write_text(json.dumps({m: {"id": i, **ends} for i, m in enumerate(MOTORS, 1)}))
    monkeypatch.setattr(Registers, "table", {("Goal_Velocity", wheel): 500 for wheel in WHEELS})
    monkeypatch.setattr(Registers, "spinning_when_powered", [])
    build = LeKiwi.__init__
    stand_ins = {name: each for name, each in vars(Registers).items() if not name.startswith("__")}

    def with_registers(robot, config):
        build(robot, config)
        robot.bus.__class__ = type("Bus", (type(robot.bus),), stand_ins)

    monkeypatch.setattr(LeKiwi, "__init__", with_registers)
    near, far = os.openpty()
    robot = {"port": os.ttyname(far), "id": "kiwi", "calibration_dir": str(tmp_path), "cameras": {}}
    yield lambda base=BASE, **keys: LeRobotArm("lekiwi", robot, joints("deg", ["arm_"]) | base, **keys)
    os.close(near), os.close(far)


class Racing(AdaptivePolicy):
    name = "racing"

    def __init__(self, fails_at):
        self.fails_at = fails_at

    def plan(self, request):
        action = [10, 0, 0, 0, 0, 50, 5.0, 0, 500] if request.tick else [0] * 9
        return np.array([action] * 4) * (np.nan if request.tick >= self.fails_at else 1)


@pytest.mark.parametrize("fails", [False, True])
def test_the_base_keeps_its_limits_under_an_arm_and_is_at_zero_after_any_stop(lekiwi, fails, monkeypatch):
    monkeypatch.setattr(backend, "_BASE_TIMEOUT_S", 600)
    sent, send = [], LeKiwi.send_action
    monkeypatch.setattr(
        LeKiwi, "send_action", lambda robot, action: sent.append(action) or send(robot, action)
    )
    with lekiwi(start_pose={"arm_elbow_flex": 0.05}) as kiwi:
        assert kiwi.spec.action_kinds == (ActionKind.JOINT_POSITION,) * 6 + (ActionKind.JOINT_VELOCITY,) * 3
        assert names(kiwi.spec.state)[6:] == list(BASE) and not sent
        keys = {
            "strategy": "sync",
            "max_ticks": 40,
            "mapping": Mapping(joints="lerobot_deg", gripper="percent"),
        }
        if fails:
            with pytest.raises(PolicyFault, match="nan"):
                run_episode(kiwi, Racing(20), **keys)
        else:
            run_episode(kiwi, Racing(1000), **keys)
        assert wheels() == [0, 0, 0] and Registers.spinning_when_powered == [False]
    speeds = np.array([[action[name] for name in BASE] for action in sent])
    assert 0.05 < speeds[:, 0].max() <= 0.2 + 1e-9 and 15 < speeds[:, 2].max() <= 60 + 1e-6
    assert np.diff(speeds[:, 0]).max() <= 0.8 / 30 + 1e-9
    assert sent[-1]["arm_shoulder_pan.pos"] > 1


@pytest.mark.parametrize("stop", ["close", "release", "silence"])
def test_a_moving_base_is_stopped_and_the_arm_keeps_its_goal(lekiwi, stop, monkeypatch):
    monkeypatch.setattr(backend, "_BASE_TIMEOUT_S", 1 if stop == "silence" else 600)
    with lekiwi() as kiwi:
        kiwi.engage()
        kiwi.act(np.array([0.5, 0, 0, 0, 0, 0, 0.1, 0, 0.5]))
        assert kiwi.observe().state[6:] == pytest.approx([0.1, 0, 0.5], abs=0.002)
        if stop == "silence":
            wait_until(lambda: kiwi.counts()["base_timeouts"])
        else:
            getattr(kiwi, stop)()
        assert wheels() == [0, 0, 0]
        assert Registers.table["Goal_Position", "arm_shoulder_pan"] == pytest.approx(np.degrees(0.5))


def test_a_fixed_base_is_still_read(lekiwi):
    with lekiwi({}, fixed=dict.fromkeys(BASE, 0)) as kiwi:
        assert len(kiwi.spec.state) == 6 and kiwi.observe().sensors["theta.vel"][0] > 1
        kiwi.engage()
        assert Registers.spinning_when_powered == [False]


@RobotConfig.register_subclass("prober")
@dataclass
class ProberConfig(RobotConfig):
    pass


class Prober(Robot):
    name, config_class, is_connected, is_calibrated = "prober", ProberConfig, True, True
    action_features: ClassVar = {"turn.pos": float}
    observation_features: ClassVar = {
        "turn.pos": float,
        "wrist.fx": float,
        "eye": (2, 2, 3),
        "eye_depth": (2, 2, 1),
    }
    calibrate = configure = connect = send_action = None

    def disconnect(self):
        pass

    def get_observation(self):
        depth = np.array([[[842], [0]], [[1500], [65535]]], np.uint16)
        return {"turn.pos": 90.0, "wrist.fx": -3.5, "eye": np.ones((2, 2, 3), np.uint8), "eye_depth": depth}


def test_depth_and_forces_are_sensors(tmp_path, monkeypatch):
    config = ProberConfig(calibration_dir=tmp_path)
    monkeypatch.setattr(backend, "make_robot", lambda *_: Prober(config))
    keys = ("prober", {}, {"turn": {"unit": "deg", "range": [-90, 90]}})
    with closing(LeRobotArm(*keys)) as arm:
        seen = arm.observe()
    assert (names(arm.spec.state), list(seen.images)) == (["turn"], ["eye"])
    assert [(each.name, each.kind) for each in arm.spec.sensors] == [
        ("wrist.fx", "force"),
        ("eye_depth", "depth"),
    ]
    assert seen.sensors["wrist.fx"].tolist() == [-3.5]
    np.testing.assert_allclose(seen.sensors["eye_depth"], [[0.842, 0], [1.5, 65.535]], rtol=1e-6)
