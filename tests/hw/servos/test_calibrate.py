"""Calibration, with a twin in place of the arm and a script in place of the user's hands."""

import json
import subprocess

import pytest

from policyloop.hw.servos.arm import ServoArm
from policyloop.hw.servos.calibrate import calibrate
from policyloop.robot.cli.main import main
from policyloop.robot.errors import ConfigError
from tests.commands import COMMAND
from tests.twins import JOINTS, running_twin

both = pytest.mark.parametrize("name", ["so101", "koch"])
STORED = ("homing_offset", "min_position", "max_position", "mode")


class User:
    """Answers each question with a list of moves, or with Ctrl-C once there are no more."""

    def __init__(self, twin, *answers):
        self._twin, self._answers = twin, list(answers)
        self.heard = ""

    def say(self, text):
        self.heard += text

    def ask(self, request, show=str):
        self.say(request)
        if not self._answers:
            raise KeyboardInterrupt
        for move in self._answers.pop(0):
            self._twin.move(*move)
            show()


MIDDLE = [("all", "middle")]
SWEEP = [("all", "low"), *MIDDLE, ("all", "high")]


def stored(twin):
    return {name: twin.registers(name) for name in STORED}


@both
def test_a_new_calibration_reads_the_true_angles_and_survives_a_power_cut(name):
    with running_twin(name) as twin:
        old = twin.calibration.read_bytes()
        user = User(twin, [], [*MIDDLE, ("elbow_flex", 0.2)], SWEEP)
        calibrate("sweep", name, twin.port, dialogue=user)
        assert user.heard.startswith("Torque will go off") and "Warning" not in user.heard
        assert (
            twin.calibration.with_name("arm.json.1.bak").read_bytes() == old != twin.calibration.read_bytes()
        )
        twin.power_cycle()
        twin.move("all", 0.4)
        with ServoArm(name, twin.port, reply_timeout_ms=100) as arm:
            assert arm.observe().state == pytest.approx(twin.joints, abs=0.004)


@both
def test_an_unswept_joint_is_refused_and_stopping_restores_the_servos(name, tmp_path):
    with running_twin(name) as twin:
        before, places = stored(twin), ("low", "middle", "high")
        moves = [(joint, place) for place in places for joint in JOINTS if joint != "wrist_flex"]
        user = User(twin, [], MIDDLE, moves)
        with pytest.raises(KeyboardInterrupt):
            calibrate("sweep", name, twin.port, str(tmp_path / "new.json"), dialogue=user)
        assert "Not swept yet: wrist_flex (id 4)." in user.heard
        assert stored(twin) == before
        assert not list(tmp_path.iterdir())


@both
def test_a_range_across_the_wrap_is_refused(name):
    with running_twin(name) as twin:
        before = stored(twin)
        user = User(twin, [], [("all", "low")], [("wrist_flex", angle / 10) for angle in range(-16, 21, 4)])
        with pytest.raises(ConfigError, match=r"wrist_flex \(id 4\) crossed its encoder's wrap"):
            calibrate("sweep", name, twin.port, dialogue=user)
        assert stored(twin) == before


@both
def test_a_file_is_written_back_to_the_servos(name):
    with running_twin(name) as twin:
        twin.set_register("elbow_flex", "homing_offset", 5)
        calibrate("write", name, twin.port, dialogue=User(twin, []))
        wanted = json.loads(twin.calibration.read_text())["elbow_flex"]["homing_offset"]
        assert twin.registers("homing_offset")["elbow_flex"] == wanted


def test_a_joint_that_reached_one_stop_only_is_asked_for_again():
    with running_twin() as twin:
        user = User(twin, [], MIDDLE, [("all", "high")], SWEEP[::-1])
        calibrate("sweep", "so101", twin.port, dialogue=user)
        assert "Not swept yet: shoulder_pan (id 1), shoulder_lift (id 2)" in user.heard
        lift = json.loads(twin.calibration.read_text())["shoulder_lift"]
        assert lift["range_max"] - lift["range_min"] == pytest.approx(2504, abs=1)


def test_a_bad_file_is_not_written_to_the_servos():
    with running_twin() as twin:
        before, content = stored(twin), json.loads(twin.calibration.read_text())
        content["shoulder_lift"] |= {"range_min": 0, "range_max": 4095}
        twin.calibration.write_text(json.dumps(content))
        with pytest.raises(ConfigError, match=r"'shoulder_lift'.*whole encoder"):
            calibrate("write", "so101", twin.port, dialogue=User(twin, []))
        assert stored(twin) == before


def test_measuring_signs_and_offsets():
    with running_twin("so101") as twin:
        # This user's zero pose has the elbow at the twin's 0.3, and their elbow turns the other way.
        moves = [[(joint, -0.3 if joint == "elbow_flex" else 0.5)] for joint in JOINTS]
        user = User(twin, [], [("all", 0), ("elbow_flex", 0.3)], [], *moves)
        calibrate("zero", "so101", twin.port, dialogue=user)
        assert "shoulder_pan has hardly moved" in user.heard
        with ServoArm(f"{twin.port}.arm.yaml", twin.port, reply_timeout_ms=100) as arm:
            assert arm.observe().state == pytest.approx([0.5, 0.5, 0.6, 0.5, 0.5, 0.5], abs=0.004)
            assert arm.starts_as_trained and arm.park_pose["shoulder_lift"] == pytest.approx(-1.92, abs=0.003)


@pytest.mark.slow
def test_the_command_stops_when_its_input_ends(tmp_path):
    with running_twin("so101") as twin:
        before = stored(twin)
        keys = [
            "teleop=so101_leader",
            f"teleop.port={twin.port}",
            f"teleop.calibration={tmp_path / 'a.json'}",
        ]
        done = subprocess.run(
            [*COMMAND, "calibrate", *keys], input="\n\n\n", capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 2 and "Run it in a terminal" in done.stderr, done.stderr
        assert "degrees swept" in done.stdout and "Not swept yet" in done.stdout
        assert stored(twin) == before


@pytest.mark.parametrize("keys", [[], ["backend=sim"]])
def test_the_command_needs_one_arm_of_servos(keys, capsys):
    assert main(["calibrate", *keys]) == 2
    assert "backend=so101" in capsys.readouterr().err
