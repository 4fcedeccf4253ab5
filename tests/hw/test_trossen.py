"""The maker's real driver against trossen-arm-sim, a simulated controller."""

import fcntl
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from policyloop.robot.config.compose import build, compose
from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.testing import BackendContract
from tests.twins import wait_until


@contextmanager
def controller():
    """Its ports are fixed, so test processes take turns."""
    command = [sys.executable, "-m", "trossen_arm_sim", "--host", "127.0.0.1", "--ws-port", "0"]
    with (
        Path(tempfile.gettempdir(), "policyloop-trossen.lock").open("w") as lock,
        tempfile.NamedTemporaryFile() as log,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        with subprocess.Popen(command, stderr=log) as child:
            try:
                wait_until(lambda: "Listening" in Path(log.name).read_text() or child.poll() is not None)
                assert child.poll() is None, Path(log.name).read_text()
                yield child, lambda: Path(log.name).read_text()
            finally:
                child.kill()


def connect(*keys):
    given = ["address=127.0.0.1", "timeout_s=20", *keys]
    config = compose("run", ["backend=widowx_ai", "policy=remote", *(f"backend.{key}" for key in given)])
    return build(config.backend)


class Contract(BackendContract):
    move_s = 0.3

    def make_backend(self):
        return connect()

    def _assert_at(self, backend, target):
        """The simulator falls behind the wall clock on a busy machine."""
        deadline = time.monotonic() + 20
        while abs(backend.observe().state - target).max() > 0.01 and time.monotonic() < deadline:
            time.sleep(0.02)
        super()._assert_at(backend, target)


@pytest.mark.slow
def test_the_contract():
    with controller():
        for name in dir(Contract):
            if name.startswith("test_"):
                getattr(Contract(), name)()


@pytest.mark.slow
def test_limits_modes_and_faults():
    with controller() as (child, log):
        with pytest.raises(ConfigError, match=r"start_pose.joint_1 must be from 0.000 to 3.142"):
            connect("start_pose.joint_1=-1")
        with connect("max_speed=9") as arm:
            assert arm.spec.action[2].high == pytest.approx(2.356, abs=1e-3)
            assert arm.spec.action[2].max_speed == pytest.approx(3.14)
            pose = arm.observe().state.copy()
            arm.require_ready()
            assert arm.starts_as_trained
            assert "POSITION" not in log()
            arm.engage()
            pose[-1] = 0.5
            arm.act(pose)
            wait_until(lambda: arm._driver.get_gripper_position() == pytest.approx(0.022, abs=5e-4))
        with connect("timeout_s=2") as arm:
            arm.engage()
            child.send_signal(signal.SIGSTOP)
            with pytest.raises(BackendFault, match=r"127.0.0.1 has been silent .* cable"):
                wait_until(lambda: arm.observe() is None)
            child.kill()
            child.wait()
            with pytest.raises(BackendFault, match="Connection refused"):
                wait_until(lambda: arm.act(pose))
        with pytest.raises(ConfigError, match=r"Failed to connect.*power"):
            connect("timeout_s=0.05")


def test_the_address_has_no_default_and_is_checked():
    with pytest.raises(ConfigError, match=r"'backend.address' is required"):
        compose("run", ["backend=widowx_ai", "policy=remote"])
    with pytest.raises(ConfigError, match="IPv4 address"):
        connect("address=127.0.0.1:50001")
