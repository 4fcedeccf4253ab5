"""The command line on a twin, and at a terminal."""

import signal
import termios

import numpy as np
import pytest

from policyloop import Dataset
from policyloop.robot.cli.main import main
from tests.commands import Terminal, in_process, results, started
from tests.toys import toy_keys
from tests.twins import running_twin, wait_until

STILL = """
from policyloop import Channel, Policy, PolicySpec

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")

class Still(Policy):
    joints = tuple(Channel(name, "opening" if name == "gripper" else "rad") for name in JOINTS)
    spec = PolicySpec(name="still", rate_hz=30, state=joints, action=joints, chunk_rows=30)

    def plan(self, request):
        return [request.state] * 30
"""


@pytest.fixture
def twin():
    with running_twin("so101") as twin:
        yield twin


@pytest.fixture
def arm(twin, tmp_path):
    backend = ["backend=so101", f"backend.port={twin.port}", "backend.reply_timeout_ms=100"]
    return [*backend, f"stop_file={tmp_path}/STOP", f"out={tmp_path}/run"]


@pytest.fixture
def still(tmp_path):
    (tmp_path / "still.py").write_text(STILL)
    return f"policy={{_target_: '{tmp_path}/still.py:Still'}}"


def powered(twin):
    return set(twin.registers("torque_enable").values()) == {1}


@pytest.mark.parametrize(
    ("command", "key", "message"),
    [
        ("run", "confirm=false", "no default policy"),
        ("check", "motion.on_exit=fold", "hold, park"),
        ("check", "dataset=demos", "there are none"),
    ],
)
def test_a_bad_set_up_is_refused_without_a_policy(twin, arm, command, key, message, capsys):
    assert main([command, *arm, key]) == 2
    assert message in capsys.readouterr().err and twin.log == []


@pytest.mark.slow
def test_nothing_is_powered_without_a_confirmation(twin, arm, still):
    assert "confirm=false" in in_process("run", *arm, still, status=2).stderr
    assert "A reply takes" in in_process("check", *arm, still).stdout
    with Terminal("run", *arm, still) as terminal:
        terminal.expect("[y/N]", then="\n")
        assert terminal.child.wait(60) == 130
    assert twin.log == []


@pytest.mark.slow
def test_a_hang_up_parks_the_arm(twin, arm, still):
    keys = ["confirm=false", "motion.on_exit=park", "motion.approach_speed=0.4", "record=false"]
    keys += ["backend.start_pose.shoulder_lift=-0.9", "backend.start_pose.elbow_flex=0.6"]
    with started("run", *arm, still, *keys) as child:
        wait_until(lambda: child.poll() is not None or (powered(twin) and twin.joints[1] > -1.2))
        child.send_signal(signal.SIGHUP)
        assert child.wait(120) == 130, child.communicate()
    assert not any(twin.registers("torque_enable").values())
    assert twin.joints[1:3] == pytest.approx([-1.92, 1.6], abs=0.1)


@pytest.mark.slow
def test_the_terminal_is_restored_after_a_signal(tmp_path):
    with Terminal("run", *toy_keys(tmp_path), "record=false", f"out={tmp_path}/run") as terminal:
        terminal.expect("Keys: ")
        assert termios.tcgetattr(terminal.slave) != terminal.mode
        terminal.child.terminate()
        terminal.expect("Interrupted.")
        assert termios.tcgetattr(terminal.slave) == terminal.mode


@pytest.mark.slow
def test_demonstrations_are_collected_from_the_keyboard_and_the_terminal_is_restored(twin, arm, tmp_path):
    twin.feed.unlink()  # As on a real arm, nothing judges the task.
    with Terminal("collect", *arm, "teleop=keyboard", "episodes=1", "max_ticks=45") as terminal:
        terminal.expect("[y/N]", then="y\n")
        terminal.expect("press Enter", then="\n")
        terminal.expect("Recording.", then="1\x1b[A\x1b[A")
        terminal.expect("How did it go?", then="s")
        terminal.expect("Dataset:")
        assert terminal.child.wait(60) == 0
        assert termios.tcgetattr(terminal.slave) == terminal.mode
    columns = Dataset(tmp_path / "run").columns(0)
    assert results(tmp_path / "run")["summary"]["successes"] == 1
    assert results(tmp_path / "run")["setup"]["details"]["calibration_sha256"]
    assert columns["intervention"].all()
    assert columns["action"][-1, 0] - columns["observation.state"][0, 0] == pytest.approx(0.077, abs=0.01)
    assert not np.ptp(columns["action"][:, 1:], axis=0).any()
