"""Runs the part of tests/lab that needs no other environment, where loopback is the only network."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.clusters import ISOLATED


@pytest.mark.slow
@pytest.mark.parametrize("chosen", ["ur] or a_ur", "piper and not a_ur", "ros2_twin"])
def test_in_a_namespace(chosen):
    if subprocess.run(["env", *ISOLATED, "ip", "link", "set", "lo", "up"], capture_output=True).returncode:
        pytest.skip("This needs unshare and ip, and the right to make namespaces.")
    tests = [sys.executable, "-m", "pytest", "--tb=short", "tests/lab", "-k", chosen]
    done = subprocess.run(
        [*ISOLATED, "sh", "-c", 'ip link set lo up; "$@"', "-", *tests],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"POLICYLOOP_LAB": "1"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
