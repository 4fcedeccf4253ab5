"""A sweep on a real two-node Ray cluster, one node of which is killed.

Ray may ask the network about the cloud it is on, so it runs in namespaces of its own: one whose only
network is loopback, and one whose processes all end with it.
"""

import os
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.commands import policyloop, started, wait_for_episodes

ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def sweep_losing_a_node(first_cell, hold, *arguments):
    """Kill a node once `first_cell` has an episode, then delete the file `hold`. Gives the output."""
    if subprocess.run(["env", *ISOLATED, "ip", "link", "set", "lo", "up"], capture_output=True).returncode:
        pytest.skip("This needs unshare and ip, and the right to make namespaces.")
    with TemporaryDirectory(dir="/tmp") as short:  # It holds Ray's sockets, whose paths are limited.
        done = subprocess.run(
            [*ISOLATED, sys.executable, "-m", "tests.clusters", first_cell, hold, *arguments],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"RAY_TMPDIR": short, "RAY_USAGE_STATS_ENABLED": "0"},
            capture_output=True,
            text=True,
            timeout=900,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _inside(first_cell, hold, *arguments):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    from ray.cluster_utils import Cluster

    refused = policyloop(*arguments, "executor=ray", "ray.address=127.0.0.1:9", status=2)
    assert "No Ray cluster answers" in refused.stderr
    cluster = Cluster()
    node = {"num_cpus": 1, "object_store_memory": 80 * 2**20, "include_dashboard": False}
    cluster.add_node(**node)
    doomed = cluster.add_node(**node)
    with started(*arguments, "executor=ray", f"ray.address={cluster.address}") as sweep:
        wait_for_episodes(Path(first_cell), 1, sweep)
        cluster.remove_node(doomed, allow_graceful=False)
        for line in sweep.stdout:
            print(line, end="")
            if "takes over" in line:
                Path(hold).unlink(missing_ok=True)
        assert sweep.wait() == 0, sweep.stderr.read()


if __name__ == "__main__":
    _inside(*sys.argv[1:])
