import time
from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pytest

from policyloop import Backend, Channel, Observation, RobotSpec
from policyloop.hw.combined import Combined
from policyloop.hw.leaders import Leaders
from policyloop.robot.config.compose import build, compose, to_plain
from policyloop.robot.control.teleoperator import Teleoperator
from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.spec import names
from policyloop.robot.testing import BackendContract
from tests.arms import PAIR, SO101, with_channels
from tests.hw.videos import write_video
from tests.twins import JOINTS, running_twin, wait_until


class Stub(Backend):
    """Is at once where it is told to be. With an `error`, it raises that after noting each command."""

    def __init__(self, joints="ab", rate_hz=100.0, error=None, success=None, park_pose=()):
        channels = tuple(Channel(name, "rad", -1, 1) for name in joints)
        self.spec = RobotSpec(name="stub", rate_hz=rate_hz, state=channels, action=channels)
        self.pose, self.calls, self.error, self.success = np.zeros(len(joints)), [], error, success
        self.park_pose = dict(park_pose)

    def reset(self, seed):
        pass

    def observe(self):
        return Observation(self.pose.copy(), {}, time.monotonic_ns(), self.success)

    def act(self, action):
        self.pose = action
        self._note("act")

    def release(self):
        self._note("release")

    def close(self):
        self._note("close")

    def _note(self, call):
        self.calls.append(call)
        if self.error:
            raise self.error


class TestThreeUnequalArms(BackendContract):
    move_s = 0.03

    @pytest.fixture(autouse=True)
    def video(self, tmp_path):
        self.cameras = {"top": {"path": write_video(tmp_path / "top.mkv", fps=200), "timeout_s": 60}}

    def make_backend(self):
        return Combined({"left": Stub("ab"), "mid": Stub("a"), "right": Stub("abc")}, self.cameras)

    def test_timestamps_are_monotonic_clock_readings(self):
        self.cameras = {}  # Its thread may get no turn within so short a move.
        super().test_timestamps_are_monotonic_clock_readings()


@pytest.mark.parametrize("error", [BackendFault("no reply."), OSError("a bug"), KeyboardInterrupt()])
def test_one_failing_arm_stops_neither_the_hold_nor_the_clean_up_of_the_others(error):
    arms = {"left": Stub(error=error), "right": Stub()}
    both = Combined(arms)
    for call in (lambda: both.act(np.arange(4.0)), both.release, both.close):
        with pytest.raises(type(error)) as raised:
            call()
    assert arms["right"].calls == ["act", "release", "close"] and arms["right"].pose.tolist() == [2, 3]
    assert not isinstance(error, BackendFault) or str(raised.value) == "Arm 'left': no reply."


def test_unequal_rates_are_refused_and_the_arms_closed():
    arms = {"left": Stub(), "right": Stub(rate_hz=50)}
    with pytest.raises(ConfigError, match=r"same rate_hz, but left has 100.0, right has 50"):
        Combined(arms)
    assert [arm.calls for arm in arms.values()] == [["close"], ["close"]]


def test_it_parks_only_if_every_arm_can():
    parked = {"left": Stub(park_pose={"a": 1}), "right": Stub(park_pose={"b": 0})}
    assert Combined(parked).park_pose == {"left_a": 1, "right_b": 0}
    assert not Combined({**parked, "third": Stub()}).park_pose


@pytest.mark.parametrize(
    ("left", "right", "both"), [(True, True, True), (True, None, None), (None, False, False)]
)
def test_it_succeeds_when_every_arm_does(left, right, both):
    assert Combined({"left": Stub(success=left), "right": Stub(success=right)}).observe().success is both


def test_the_joints_keep_their_own_time_and_newest_values_when_a_camera_is_stale():
    left, right, plain = Stub(), Stub(), Stub("a")
    left.observe = lambda: Observation(np.zeros(2), {}, 100, state_ns=900, newest_state=np.array([1.0, 2]))
    right.observe = lambda: Observation(np.ones(2), {}, 700, state_ns=800, newest_state=np.array([3.0, 4]))
    plain.observe = lambda: Observation(np.array([5.0]), {}, 850)
    seen = Combined({"left": left, "right": right, "plain": plain}).observe()
    assert (seen.capture_ns, seen.state_ns) == (100, 800)
    assert (seen.state.tolist(), seen.newest_state.tolist()) == ([0, 0, 1, 1, 5], [1, 2, 3, 4, 5])


def test_poses_and_readiness_come_from_every_arm(caplog):
    left, right = Stub(), Stub()
    left.raised_pose, right.start_pose = {"a": 0.5}, {"b": 0.25}
    left.starts_as_trained = right.starts_as_trained = True
    both = Combined({"left": left, "right": right})
    assert both.starts_as_trained and both.raised_pose == {"left_a": 0.5, "right_b": 0.25}
    both.require_ready()
    right.require_ready = Mock(side_effect=ConfigError("too hot."))
    with pytest.raises(ConfigError, match="Arm 'right': too hot"):
        both.require_ready()
    assert not Combined({"left": left, "free": Stub()}).starts_as_trained
    assert "start_pose=null" in caplog.text


def test_each_leader_sees_only_its_own_newest_joints():
    arms = {
        name: Mock(Teleoperator, needs_keys=False, **{"steer.return_value": 0}) for name in ("left", "right")
    }
    leaders = Leaders(arms)
    leaders.attach(PAIR)
    leaders.steer(Observation(np.zeros(12), {}, 0, newest_state=np.arange(12.0)))
    assert arms["right"].steer.call_args.args[0].newest_state.tolist() == [6, 7, 8, 9, 10, 11]


def test_any_mix_is_a_list_of_backends(tmp_path):
    (tmp_path / "backend").mkdir()
    (tmp_path / "backend/mix.yaml").write_text(
        "defaults: [so101@arms.left, widowx_ai@arms.right, _self_]\n_target_: hw.combined.Combined\n"
        "arms: {left: {port: /a}, right: {address: 127.0.0.1}}\n"
    )
    arms = to_plain(
        compose("run", ["--config-dir", str(tmp_path), "backend=mix", "policy=remote"]).backend.arms
    )
    assert (arms["left"]["port"], arms["right"]["_target_"]) == ("/a", "policyloop.hw.trossen.WidowXAI")


def pair(group, choice, **twins):
    keys = [f"{group}.arms.{side}.port={twin.port}" for side, twin in twins.items()]
    keys += [f"{group}.arms.{side}.reply_timeout_ms=100" for side in twins]
    return build(compose("run", [f"{group}={choice}", "policy=remote", *keys])[group])


def test_each_of_two_leaders_drives_its_own_arm():
    with (
        running_twin(leader=True) as left,
        running_twin(leader=True) as right,
        closing(pair("teleop", "two_so101_leaders", left=left, right=right)) as leaders,
    ):
        with pytest.raises(ConfigError, match="They are left, right, and 'sim' has shoulder_pan"):
            leaders.attach(SO101)
        leaders.attach(with_channels(PAIR.action[::-1]))
        start = np.concatenate([left.joints, right.joints])[::-1]
        leaders.take(start)
        left.move("shoulder_pan", 0.5), right.move("gripper", 0.8)
        command = leaders.steer(Observation(start, {}, 0))
        assert command[::-1] == pytest.approx(np.concatenate([left.joints, right.joints]), abs=0.003)


def test_two_so101_twins_and_one_is_unplugged():
    with running_twin() as left, running_twin() as right:
        both = pair("backend", "two_so101", left=left, right=right)
        with both:
            assert names(both.spec.action) == [
                f"{side}_{name}" for side in ("left", "right") for name in JOINTS
            ]
            both.engage()
            pose = both.observe().state.copy()
            left.unplug()
            pose[6] += 0.1
            with pytest.raises(BackendFault, match="Arm 'left'"):
                wait_until(lambda: both.act(pose))
            wait_until(lambda: abs(right.joints[0] - pose[6]) < 0.02)
        assert all(right.registers("torque_enable").values())
