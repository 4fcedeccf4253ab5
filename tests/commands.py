"""Running the real command line in a process of its own."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

from robot import Dataset

COMMAND = [sys.executable, "-P", "-m", "robot.cli"]


def policyloop(*arguments, cwd=None, status=0):
    done = subprocess.run([*COMMAND, *arguments], cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@contextmanager
def started(*arguments):
    with subprocess.Popen(
        [*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def served(*arguments):
    with started("serve", "bind=tcp://127.0.0.1:*", *arguments) as server:
        yield server, server.stdout.readline().rpartition("policy.address=")[2].strip()


def results(out):
    return json.loads((out / "results.json").read_text())


def wait_for_episodes(out, count, child):
    deadline = time.monotonic() + 300
    while not (out / "results.json").exists() or len(results(out)["episodes"]) < count:
        assert child.poll() is None, child.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def actions_by_seed(out):
    dataset = Dataset(out)
    return {
        episode.result["seed"]: dataset.columns(episode.index)["action"].tolist()
        for episode in dataset.episodes
    }
