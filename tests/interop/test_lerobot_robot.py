"""backend=lerobot, with LeRobot's own drivers, against the twins."""

import gc
import json
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import serial

from policyloop.hw.lerobot_adapter.backend import LeRobotArm
from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.testing import BackendContract
from tests.twins import JOINTS, running_twin, wait_until


def joints(unit="deg", prefixes=("",)):
    arm = {name: {"unit": unit, "range": [-120, 120]} for name in JOINTS} | {"gripper": {"unit": "percent"}}
    return {prefix + name: keys for prefix in prefixes for name, keys in arm.items()}


def connect(twin, kind="so101_follower", unit="deg", **keys):
    robot = {"port": twin.port, "id": twin.calibration.stem, "calibration_dir": str(twin.calibration.parent)}
    return LeRobotArm(kind, robot | keys, joints(unit))


@pytest.fixture
def twin():
    with running_twin() as twin:
        yield twin


@pytest.mark.parametrize("arm", [("so101", "deg"), ("koch", "centered")], indirect=True, ids=str)
@pytest.mark.usefixtures("arm")
class TestContract(BackendContract):
    @pytest.fixture
    def arm(self, request):
        name, unit = request.param
        with running_twin(name) as twin:
            twin.move("all", "middle")  # From the folded pose, the elbow does not come all the way back.
            with connect(twin, f"{name}_follower", unit) as raised:
                wait_until(lambda: abs(raised.observe().state[:5]).max() < 0.05)
                raised.engage()
            twin.let_go()
            self.make = lambda: connect(twin, f"{name}_follower", unit)
            yield

    def make_backend(self):
        return self.make()


def test_torque_comes_on_only_at_engage_after_the_goal_and_stays_on(twin):
    with connect(twin) as arm:
        before = arm.observe().state
        assert not twin.log
        arm.engage()
        for name in JOINTS:
            events = [event for event in twin.log if event.joint == name]
            assert events[0][1] == "goal_position"
        assert arm.observe().state == pytest.approx(before, abs=0.05)
    del arm
    gc.collect()
    assert all(twin.registers("torque_enable").values())
    count = len(twin.log)
    with connect(twin) as arm:
        arm.engage()
        assert len(twin.log) == count, "an arm that holds a pose must not lose its torque"


def test_a_move_is_in_true_radians(twin):
    with connect(twin) as arm:
        arm.engage()
        pose, start = arm.observe().state.copy(), twin.joints[0]
        pose[0] += 0.4
        arm.act(pose)
        wait_until(lambda: abs(abs(twin.joints[0] - start) - 0.4) < 0.01)


def test_a_silent_servo_is_a_fault_and_the_others_are_still_released(twin):
    with connect(twin) as arm:
        arm.engage()
        twin.silence("elbow_flex")
        with pytest.raises(BackendFault, match="power and cables"):
            arm.observe()
        assert arm.counts()["retried_reads"] >= 2
        with pytest.raises(BackendFault, match="turn every motor off"):
            arm.release()
        assert [name for name, on in twin.registers("torque_enable").items() if on] == ["elbow_flex"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"id": "other"}, "run lerobot-calibrate"),
        ({"use_degrees": False}, "in the unit centered, not deg"),
        ({"prot": "x"}, "Did you mean 'port'"),
        ({"kind": "so101_folower"}, "Did you mean 'so101_follower'"),
        ({"port": "/nonexistent/port"}, "No such file"),
    ],
)
def test_bad_input_is_refused_without_a_prompt_or_torque(twin, keys, message):
    with pytest.raises(ConfigError, match=message):
        connect(twin, **keys)
    assert not twin.log
    with connect(twin), pytest.raises(ConfigError, match="in use by another"):
        connect(twin)


@pytest.mark.parametrize("powered", [False, True])
def test_a_second_process_is_kept_out_until_the_arm_is_closed(twin, powered):
    other = [sys.executable, "-c", f"import serial; serial.Serial({twin.port!r}, exclusive=True)"]
    with connect(twin) as arm:
        if powered:
            arm.engage()
        assert subprocess.run(other, capture_output=True).returncode
    subprocess.run(other, check=True)
    with serial.Serial(twin.port, exclusive=True), pytest.raises(ConfigError, match="in use by another"):
        connect(twin)


def test_a_sweep_across_the_wrap_is_refused(twin):
    content = json.loads(twin.calibration.read_text())
    content["shoulder_lift"] |= {"range_min": 0, "range_max": 4095}
    twin.calibration.write_text(json.dumps(content))
    with pytest.raises(ConfigError, match=r"'shoulder_lift'.*whole encoder"):
        connect(twin)
    assert not twin.log


def test_an_arm_outside_its_calibration_is_not_ready(twin):
    content = json.loads(twin.calibration.read_text())
    content["shoulder_lift"]["range_min"] += 150
    twin.calibration.write_text(json.dumps(content))
    twin.set_register("shoulder_lift", "min_position", content["shoulder_lift"]["range_min"])
    with connect(twin) as arm, pytest.raises(ConfigError, match="'shoulder_lift' is outside"):
        arm.require_ready()
    assert not twin.log


def test_a_robot_of_two_arms(twin, tmp_path):
    with running_twin() as other:
        sides = {"left": twin, "right": other}
        for side, each in sides.items():
            shutil.copy(each.calibration, tmp_path / f"pair_{side}.json")
        robot = {f"{side}_arm_config": {"port": each.port} for side, each in sides.items()}
        robot |= {"id": "pair", "calibration_dir": str(tmp_path)}
        with pytest.raises(ConfigError, match="'left_shoulder_pan' in the unit deg"):
            LeRobotArm("bi_so_follower", robot, joints("centered", ("left_", "right_")))
        with LeRobotArm("bi_so_follower", robot, joints("deg", ("left_", "right_"))) as pair:
            assert pair.observe().state.shape == (12,) and not other.log
            pair.engage()
        assert all(all(each.registers("torque_enable").values()) for each in sides.values())


PLUGIN = """
    from dataclasses import dataclass
    import numpy as np
    from lerobot.robots import Robot, RobotConfig

    @RobotConfig.register_subclass("slider")
    @dataclass
    class SliderConfig(RobotConfig):
        disable_torque_on_disconnect: bool = True

    class Slider(Robot):
        name, config_class, is_connected, is_calibrated = "slider", SliderConfig, False, True
        action_features = {"turn.pos": float, "x.vel": float}
        observation_features = {"turn.pos": float, "eye": (4, 6, 3)}
        calibrate = configure = None
        sent, powered = {"turn.pos": 0.0}, False

        def __init__(self, config):
            super().__init__(config)
            self.config = config

        def connect(self, calibrate=True):
            assert not calibrate
            self.is_connected = Slider.powered = True

        def disconnect(self):
            self.is_connected, Slider.powered = False, not self.config.disable_torque_on_disconnect

        def get_observation(self):
            return {"turn.pos": self.sent["turn.pos"], "eye": np.ones((4, 6, 3), np.uint8)}

        def send_action(self, action):
            Slider.sent = action
"""


def test_a_plugin_without_a_bus_connects_only_if_that_is_accepted(tmp_path, monkeypatch):
    (tmp_path / "lerobot_robot_slider.py").write_text(textwrap.dedent(PLUGIN))
    (tmp_path / "lerobot_robot_slider-1.dist-info").mkdir()
    (tmp_path / "lerobot_robot_slider-1.dist-info/METADATA").write_text("Name: lerobot_robot_slider\n")
    monkeypatch.syspath_prepend(tmp_path)
    keys = ("slider", {"calibration_dir": str(tmp_path)}, {"turn": {"unit": "deg", "range": [-90, 90]}})
    with pytest.raises(ConfigError, match="power_on_connect=True"):
        LeRobotArm(*keys, fixed={"x.vel": 0})
    from lerobot_robot_slider import Slider

    assert not Slider.powered
    with LeRobotArm(*keys, fixed={"x.vel": 0}, power_on_connect=True) as arm:
        arm.engage()
        arm.act(np.array([np.pi / 4]))
        assert Slider.sent == {"turn.pos": pytest.approx(45), "x.vel": 0}
        assert arm.observe().images["eye"].shape == (4, 6, 3)
    assert Slider.powered
