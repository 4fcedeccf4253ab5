"""A simulator and a policy that load at once, for commands to name as `_target_`, and what compares runs."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np

from policyloop import Backend, Camera, Channel, Observation, Policy, PolicySpec, RobotSpec

JOINTS = (Channel("a"), Channel("b"))
SPEC = RobotSpec(name="toy", rate_hz=30, state=JOINTS, action=JOINTS, cameras=(Camera("eye", 16, 16),))


class Toy(Backend):
    """Starts where its seed says. Files in `notes` make it misbehave, and `playing-SEED` holds its process.

    At a seed with `wait-SEED` it waits until that file is gone. With `die-SEED` its process is killed.
    """

    simulated, spec, max_ticks, instruction = True, SPEC, 20, "go to zero"

    def __init__(self, notes):
        self._notes = Path(notes)

    def reset(self, seed):
        self._random = np.random.default_rng(seed)
        self._state = self._random.uniform(-0.5, 0.5, 2)
        (self._notes / f"playing-{seed}").write_text(str(os.getpid()))
        if (self._notes / f"die-{seed}").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        while (self._notes / f"wait-{seed}").exists():
            time.sleep(0.02)

    def observe(self):
        image = self._random.integers(0, 256, (16, 16, 3), np.uint8)
        arrived = bool(np.abs(self._state).max() < 0.05)
        return Observation(self._state, {"eye": image}, time.monotonic_ns(), success=arrived or None)

    def act(self, action):
        self._state = np.array(action)


class Homing(Policy):
    """Notes the process of each load in `notes/loads`."""

    def __init__(self, notes, gain=0.9):
        self.spec = PolicySpec.for_robot(SPEC, name="homing", chunk_rows=8)
        self._gain = gain
        with (Path(notes) / "loads").open("a") as loads:
            print(os.getpid(), file=loads)

    def plan(self, request):
        return request.state * self._gain ** np.arange(1, 9)[:, None]


def toy_keys(notes):
    """Both parts, and patience for a busy machine."""
    notes.mkdir(exist_ok=True)
    nodes = {"backend": "Toy", "policy": "Homing"}
    keys = [f"{key}={{_target_:'{__file__}:{name}',notes:'{notes}'}}" for key, name in nodes.items()]
    return [*keys, "link.connect_timeout_s=60", "link.request_timeout_s=60"]


def wait_until(condition, child=None):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert child is None or child.poll() is None, child.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def player_of(notes, seed, child):
    """Wait until a process has begun the seed, and give its id."""
    path = notes / f"playing-{seed}"
    return int(wait_until(lambda: path.exists() and path.read_text(), child))


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def content(run):
    """All that a run stored, measured times aside."""
    from policyloop import Dataset

    def timeless(record):
        return {key: value for key, value in record.items() if key not in ("timing", "trace.capture_ns")}

    def exactly(column):
        return column.tolist() if column.dtype == object else column.tobytes()

    results, dataset = json.loads((run / "results.json").read_text()), Dataset(run)
    return {
        **results,
        "summary": timeless(results["summary"]),
        "episodes": [timeless(episode) for episode in results["episodes"]],
        "stored": [timeless(episode.result) for episode in dataset.episodes],
        "columns": [
            {key: exactly(column) for key, column in timeless(dataset.columns(index)).items()}
            for index in range(len(dataset))
        ],
        "videos": {str(path.relative_to(run)): path.read_bytes() for path in run.rglob("*.mp4")},
        "stats": timeless(json.loads((run / "dataset/meta/stats.json").read_text())),
    }


def sweep_content(out):
    return {
        cell["folder"]: content(out / cell["folder"])
        for cell in json.loads((out / "sweep.json").read_text())["cells"]
    }
