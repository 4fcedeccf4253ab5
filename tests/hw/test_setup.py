"""Setting up new arms, and using the one file that comes of it."""

import shutil
import sys
from contextlib import closing

import cv2
import pytest

from policyloop.hw import cameras, setup
from policyloop.hw.sensors import Sensors
from policyloop.hw.servos.description import describe
from policyloop.hw.servos.numbering import number_servos, unanswering
from policyloop.robot.cli.main import COMMANDS
from policyloop.robot.config.compose import compose
from policyloop.robot.errors import ConfigError
from tests.commands import in_process
from tests.hw.videos import write_video
from tests.manual.shell import Terminal
from tests.owners import unboxed
from tests.twins import JOINTS, running_twin

ARM = """\
defaults: [{backend: so101}, {teleop: so101_leader}]
backend: {port: first, calibration: follower.json}
teleop: {port: second, calibration: leader.json}
instruction: Tidy up
max_ticks: 900
workspace: box
"""


class Hands:
    """Carries out one of the twin's lines for each request."""

    def __init__(self, twin, *lines):
        self._twin, self._lines, self.heard = twin, list(lines), []

    def say(self, text):
        pass

    def ask(self, request):
        self.heard.append(request)
        self._twin.parse(self._lines.pop(0))()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["so101", "koch"])
def test_no_motor_gets_an_id_that_was_meant_for_another(name):
    with running_twin(name, factory=True) as twin:
        assert unanswering(describe(name), twin.port) == list(JOINTS)
        lines = [f"connect {joint}" for joint in ("all", "gripper", "gripper", *reversed(JOINTS[:5]))]
        number_servos(describe(name), twin.port, hands := Hands(twin, *lines))
        assert "Several motors" in hands.heard[1] or "several do at once" in hands.heard[1]
        assert hands.heard[3].startswith("This motor has the id of gripper.")
        twin.connect("all")
        assert list(twin.registers("id").values()) == [1, 2, 3, 4, 5, 6]
        assert unanswering(describe(name), twin.port) == []


@pytest.mark.slow
def test_a_second_setup_skips_what_is_done_and_keeps_the_users_keys(tmp_path):
    with unboxed(tmp_path / "twins", "koch", cameras=()) as ((follower, _), answers):
        with closing(
            Terminal("policyloop setup backend=koch teleop=none ports=twins", tmp_path, answers)
        ) as first:
            first.finish(0)
        with (tmp_path / "arm.yaml").open("a") as file:
            file.write("max_ticks: 900\n")
        again = (
            f"policyloop setup --config arm.yaml backend.port={follower.port} backend.rate_hz=20 teleop=none"
        )
        with closing(Terminal(again, tmp_path, {})) as second:
            second.finish(0)
    config = compose("eval", ["--config", str(tmp_path / "arm.yaml")])
    assert (config.backend.arm, config.backend.port, config.backend.rate_hz) == ("koch", follower.port, 20)
    assert (config.instruction, config.max_ticks, config.teleop) == ("Put the cube: on the pad", 900, None)
    assert "rate_hz" not in (tmp_path / "arm.yaml.1.bak").read_text()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_takes_an_arms_file_and_still_refuses_a_slip(command, tmp_path):
    needs = {"train": ["dataset=demos"], "twin": ["port=twin"]}.get(command, [])
    (file := tmp_path / "arm.yaml").write_text(ARM)
    config = compose(command, ["--config", str(file), *needs])
    assert "backend" not in config or config.backend.port == "first"
    file.write_text(f"{ARM}max_tick: 3")
    with pytest.raises(ConfigError, match="Unknown key 'max_tick'"):
        compose(command, ["--config", str(file), *needs])


@pytest.mark.parametrize(
    ("keys", "port"), [([], "first"), (["which=Leader"], "second"), (["teleop.port=third"], "third")]
)
def test_calibrate_takes_one_arm_of_the_file(keys, port, tmp_path):
    (tmp_path / "arm.yaml").write_text(ARM)
    said = in_process("calibrate", "--config", "arm.yaml", *keys, cwd=tmp_path, status=2)
    assert f"There is no port {port}." in said.stderr


@pytest.fixture
def plugged(tmp_path, monkeypatch):
    """Two cameras of one model, which share an id, and one that is broken."""
    monkeypatch.setattr(cameras, "DEVICES", tmp_path)
    shutil.copy(write_video(tmp_path / "video0.mkv"), tmp_path / "video2.mkv")
    (tmp_path / "video4.mkv").write_text("busy")
    links = {"by-id/cam": 0, "by-path/usb1": 0, "by-path/usb2": 2, "by-path/usb3": 4}
    for name, number in links.items():
        (link := tmp_path / f"v4l/{name}-index0").parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(tmp_path / f"video{number}.mkv")
    return [f"{tmp_path}/v4l/{name}-index0" for name in ("by-id/cam", "by-path/usb2", "by-path/usb3")]


def test_cameras_are_listed_once_each_and_photographed(plugged, tmp_path):
    said = in_process("cameras", f"out={tmp_path}/shots").stdout
    assert all(path in said for path in plugged) and "usb1" not in said and "cannot open" in said
    assert sorted(path.name for path in (tmp_path / "shots").iterdir()) == ["camera0.png", "camera1.png"]


def test_setup_asks_for_each_cameras_name(plugged, monkeypatch):
    answers = iter(["front", "front", "my wrist", "wrist"])
    monkeypatch.setattr(setup.Dialogue, "ask", lambda *_: None)
    monkeypatch.setattr(setup.Dialogue, "ask_text", lambda *_: next(answers))
    assert setup.Guide().name_cameras("none") == {"front": plugged[0], "wrist": plugged[1]}


@pytest.mark.parametrize(("system", "interface"), [("darwin", cv2.CAP_AVFOUNDATION), ("win32", cv2.CAP_MSMF)])
def test_a_number_opens_the_systems_own_capture_interface(system, interface, tmp_path, monkeypatch):
    """Neither system is here, so a video stands behind the call."""
    video, real, opened = write_video(tmp_path / "camera.mkv"), cv2.VideoCapture, []

    def capture(index, chosen):
        opened.append((index, chosen))
        return real(str(video if index == 1 else tmp_path / "none"), cv2.CAP_FFMPEG)

    monkeypatch.setattr(cv2, "VideoCapture", capture)
    monkeypatch.setattr(sys, "platform", system)
    with closing(Sensors({"front": 1}, None, 30)) as sensors:
        assert [camera.name for camera in sensors.cameras] == ["front"] and opened == [(1, interface)]
    assert cameras.plugged_in() == ["1"]
    with pytest.raises(ConfigError, match=r"cannot open index 0.*privacy"):
        Sensors({"front": 0}, None, 30)
