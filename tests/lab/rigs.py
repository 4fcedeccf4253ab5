"""Each arm's stand-in, with the keys that reach it."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from multiprocessing.connection import Listener
from pathlib import Path
from types import SimpleNamespace

import pytest

from policyloop.robot.config.compose import build, compose
from policyloop.robot.lock import lock_folder
from tests.lab.piper_arm import PiperArm
from tests.lab.ur_controller import ADDRESS, UrController
from tests.twins import JOINTS, wait_until

ROOT = Path(__file__).parents[2]
PATIENT = ["backend.timeout_s=5"]


def connect(*keys):
    return build(compose("run", [*keys, "policy=remote"]).backend)


def await_servo_processes():
    """Each holds a claim on its arm until it has ended."""
    for claim in Path.home().glob(".cache/policyloop/arms/*"):
        with lock_folder(claim, wait_s=60):
            pass


@contextmanager
def ur():
    with closing(UrController()) as arm:
        arm.keys = ["backend=ur", f"backend.address={ADDRESS}", "backend.model=ur5e", "backend.gripper=2f85"]
        yield arm
        await_servo_processes()  # That of a killed client would go on to the next test's controller.


@contextmanager
def piper():
    with closing(PiperArm()) as arm:
        arm.keys = ["backend=piper", f"backend.channel={arm.path}", "backend.interface=slcan"]
        arm.keys.append("backend.servo_rate_hz=100")
        yield arm


@contextmanager
def peer(command, ready, **env):
    """Another program, once it has printed `ready`. It gives the process and a function for its output."""
    with tempfile.NamedTemporaryFile() as log:
        env = os.environ | {"PYTHONUNBUFFERED": "1"} | env
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env) as child:
            try:
                output = Path(log.name).read_text
                wait_until(lambda: ready in output() or child.poll() is not None, 120)
                assert child.poll() is None, output()
                yield SimpleNamespace(
                    process=child, output=output, freeze=lambda: child.send_signal(signal.SIGSTOP)
                )
            finally:
                child.kill()


def environment(name):
    """The programs of a peer's own environment."""
    if not (folder := ROOT / f".venv-{name}/bin").exists():
        pytest.skip("`make lab` installs this peer.")
    return folder


class FrankaArm:
    keys = ("backend=franka", "backend.address=127.0.0.1", "backend.require_realtime=false")

    def __init__(self, simulator):
        self._simulator, self.output = simulator, simulator.output

    @property
    def pose(self):
        return [
            float(word)
            for word in re.findall(r"^pose ([-\d.e ]+)\n", self.output()[-9000:], re.M)[-1].split()
        ]

    def silence(self, is_silent):
        self._simulator.process.send_signal(signal.SIGSTOP if is_silent else signal.SIGCONT)

    is_silent = property(fset=silence)

    def fail(self):
        self._simulator.process.send_signal(signal.SIGUSR1)


@contextmanager
def franka():
    """It would download its model, so it is given franky-sim's."""
    command = [environment("franka-sim") / "python", Path(__file__).with_name("franka_peer.py")]
    assets = Path(find_spec("franky_sim").origin).with_name("assets")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "assets").symlink_to(assets / "meshes")
        with peer(command, "pose ", FR3_MJCF=shutil.copy(assets / "fr3.xml", folder)) as simulator:
            yield FrankaArm(simulator)


@contextmanager
def rclpy_node(release, relay):
    """`relay` runs on a thread, with a connection to the node, until that has been ended."""

    def run(connection):
        with suppress(EOFError, OSError):
            relay(connection)

    with tempfile.TemporaryDirectory() as folder, Listener(path := f"{folder}/node") as listener:
        script = Path(__file__).with_name("rclpy_node.py")
        with peer([environment(release) / "python", script, path], "ready") as node:
            (thread := threading.Thread(target=run, args=[listener.accept()], daemon=True)).start()
            yield node
        thread.join()


class RosArm:
    """It is wherever its last command says. Its protective stop only stills it, as ROS shows no more."""

    def __init__(self):
        self.pose, self.goals = [0.1, -0.5, 0.5, 0.5, 0.0], []
        self.is_silent, self.status = False, 0

    def fail(self):
        self.status = 1

    def relay(self, node):
        while True:
            time.sleep(0.005)
            while node.poll():
                if (goal := node.recv()[1][:5]) and not self.is_silent:
                    self.goals.append(goal)
                    self.pose = self.pose if self.status else goal
            if not self.is_silent:
                node.send((dict(zip(JOINTS, [*self.pose, 0.5], strict=True)), {}))


@contextmanager
def rclpy():
    with rclpy_node("jazzy", (arm := RosArm()).relay):
        arm.keys = ["backend=ros2", "backend.name=so101", "backend.command_topic=/arm_controller/commands"]
        arm.keys += [f"backend.joints.{name}.range=[-3,3]" for name in JOINTS[:5]]
        arm.keys.append("backend.joints.gripper.range=[0,1]")
        yield arm


@contextmanager
def ros2_twin():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "policyloop", "twin", "ros2=true", f"port={folder}/twin"]
        with peer(command, "Ctrl-C") as arm:
            arm.keys = ["--config", str(ROOT / "examples/ros2_twin.yaml")]
            arm.feed = f"backend.feed={folder}/twin.feed"
            yield arm
