"""Each arm's stand-in, with the keys that reach it."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from policyloop.robot.config.compose import build, compose
from tests.lab.piper_arm import PiperArm
from tests.lab.ur_controller import ADDRESS, UrController
from tests.twins import wait_until

ROOT = Path(__file__).parents[2]
PATIENT = ["backend.timeout_s=5"]


def connect(*keys):
    return build(compose("run", [*keys, "policy=remote"]).backend)


@contextmanager
def ur():
    with closing(UrController()) as arm:
        arm.keys = ["backend=ur", f"backend.address={ADDRESS}", "backend.model=ur5e", "backend.gripper=2f85"]
        yield arm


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


@contextmanager
def franka():
    """It would download its model, so it is given franky-sim's."""
    command = [environment("franka-sim") / "run-franka-sim-server", "--enforce-motion-limits"]
    assets = Path(find_spec("franky_sim").origin).with_name("assets")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "assets").symlink_to(assets / "meshes")
        with peer(command, "Ctrl", FR3_MJCF=shutil.copy(assets / "fr3.xml", folder)) as arm:
            arm.keys = ["backend=franka", "backend.address=127.0.0.1", "backend.require_realtime=false"]
            yield arm


@contextmanager
def ros2_twin():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "policyloop", "twin", "ros2=true", f"port={folder}/twin"]
        with peer(command, "Ctrl-C") as arm:
            arm.keys = ["--config", str(ROOT / "examples/ros2_twin.yaml")]
            arm.feed = f"backend.feed={folder}/twin.feed"
            yield arm
