"""A console in a process of its own, and parts for it that never end an episode by themselves."""

import http.client
import json
import signal
import time
from collections import UserDict
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from policyloop import (
    ActionKind,
    Backend,
    BackendFault,
    Camera,
    Channel,
    Observation,
    RobotSpec,
    Sensor,
    Subscriber,
)
from policyloop.robot.control.strategies import Auto

JOINTS = tuple(Channel(name, low=-2, high=2, max_speed=2) for name in "ab")
SWAY = ["policy=python", f"policy.target={__file__}:sway"]
_PATIENT = ["link.connect_timeout_s=60", "link.request_timeout_s=60", "safety.stale_after_ms=60000"]


def sway(request):
    """Swings the first joint about where it started. If told to, it fails, or hangs while a file exists."""
    if request.instruction == "fail":
        raise ValueError("<b>told to fail</b>")
    while request.instruction.endswith("/hang") and Path(request.instruction).exists():
        time.sleep(0.02)
    rows = np.tile(request.memory.setdefault("start", request.state.copy()), (16, 1))
    rows[:, 0] += 0.3 * np.sin((request.tick + np.arange(1, 17)) / 10)
    return rows


class SlowToBuild(Auto):
    """Makes a change of settings last for as long as `notes/slow` exists."""

    def __init__(self, notes):
        super().__init__()
        while Path(notes, "slow").exists():
            Path(notes, "building").touch()
            time.sleep(0.02)


class EpisodeNotes(Subscriber):
    """A user's subscriber, which writes a line to `notes/episodes` for each episode."""

    def __init__(self, notes):
        self._path = Path(notes, "episodes")

    def on_episode_start(self, robot, episode):
        self._interventions = []

    def on_step(self, step):
        self._interventions.append(step.intervention)

    def on_episode_end(self, episode, error):
        with self._path.open("a") as notes:
            print(json.dumps(self._interventions), file=notes)


class _Eye(UserDict):
    """A frozen camera, which touches `note` when its picture is read."""

    def __init__(self, note):
        super().__init__(eye=np.zeros((16, 16, 3), np.uint8))
        self._note = note

    def __getitem__(self, camera):
        self._note.touch()
        return super().__getitem__(camera)


class LoggedArm(Backend):
    """A physical arm that writes what is done to it in `notes/log`. Files in `notes` move or break it."""

    spec = RobotSpec(name="logged", rate_hz=30, state=JOINTS, action=JOINTS, cameras=(Camera("eye", 16, 16),))

    def __init__(self, notes):
        self._notes, self._state = Path(notes), np.array([1.0, 0.0])
        self.start_pose, self.park_pose = {"a": 0.0}, {"b": 1.0}
        self._note("opened")

    def engage(self):
        self._note("engaged")

    def release(self):
        self._note("released")

    def reset(self, seed):
        pass

    def observe(self):
        if (self._notes / "broken").exists():
            raise BackendFault("Joint 'b' is overheating.")
        pushed = 0.2 * (self._notes / "pushed").exists()
        return Observation(self._state + pushed, _Eye(self._notes / "looked"), time.monotonic_ns())

    def act(self, action):
        self._state = np.array(action)
        self._note(self._state.tolist())

    def _note(self, event):
        with (self._notes / "log").open("a") as log:
            print(json.dumps(event), file=log)


class SensingRover(Backend):
    """A simulated arm on a base that takes velocities, with depth, a force, a tactile pad and rewards."""

    simulated, instruction = True, "reach"
    spec = RobotSpec(
        name="rover",
        rate_hz=30,
        state=(Channel("base", "m"), *JOINTS),
        action=(Channel("base", "m", -1, 1, action_kind=ActionKind.JOINT_VELOCITY), *JOINTS),
        cameras=(Camera("eye", 48, 64),),
        sensors=(
            Sensor("eye", "depth", (48, 64), unit="m"),
            Sensor("wrist/force", "force", (3,), unit="N"),
            Sensor("pad", "tactile", (4, 4)),
        ),
    )

    def __init__(self):
        self.reset(0)

    def reset(self, seed):
        self._state = np.zeros(3)

    def observe(self):
        depth = np.tile(np.linspace(0.5, 1.5, 64, dtype=np.float32), (48, 1))
        depth[:, :8] = 0
        pad = np.arange(16, dtype=np.float32).reshape(4, 4)
        sensors = {"eye": depth, "wrist/force": np.float32([self._state[0], -1, 2]), "pad": pad}
        images = {"eye": np.full((48, 64, 3), 90, np.uint8)}
        return Observation(self._state, images, time.monotonic_ns(), sensors=sensors, reward=0.25)

    def act(self, action):
        self._state = np.array([self._state[0] + action[0] / 30, *action[1:]])


def narrate(request):
    """Drives the rover's base and holds its arm, with extra values."""
    actions = np.tile([0.1, *request.state[1:]], (16, 1))
    return {"actions": actions, "progress": request.tick / 100, "<i>subtask": f"heard {request.instruction}"}


ROVER = [
    f"backend={{_target_:'{__file__}:SensingRover'}}",
    "policy=python",
    f"policy.target={__file__}:narrate",
]


def arm_keys(notes):
    return [f"backend={{_target_:'{__file__}:LoggedArm',notes:'{notes}'}}", f"stop_file={notes}/STOP", *SWAY]


class Client:
    """Uses the HTTP API as a script would."""

    def __init__(self, child, folder):
        self.child, self.folder = child, folder
        line = next((line for line in child.stdout if line.startswith("Open ")), None)
        assert line, child.communicate()
        self.link = line.split()[1]
        self.host, self.token = urlsplit(self.link).netloc, self.link.partition("#token=")[2]

    def request(self, method, path, body=None, **headers):
        """The path goes out as it is written. A header of None is left out."""
        headers = {"Authorization": f"Bearer {self.token}", "X-Client": "test"} | headers
        with closing(http.client.HTTPConnection(self.host, timeout=300)) as connection:
            connection.request(method, path, body, {k: v for k, v in headers.items() if v is not None})
            response = connection.getresponse()
            return response, response.read()

    def send(self, name, status=200, **fields):
        response, body = self.request("POST", f"/api/{name}", json.dumps(fields))
        assert response.status == status, body
        return json.loads(body) if status == 200 else json.loads(body)["error"]

    def state(self, client="test"):
        while (answer := self.request("GET", "/api/state?since=0", **{"X-Client": client}))[0].status == 503:
            pass
        return json.loads(answer[1])

    def until(self, wanted, client="test"):
        """Wait for a phase, or for a function of the state to hold."""
        deadline, test = (
            time.monotonic() + 120,
            wanted if callable(wanted) else lambda s: s["phase"] == wanted,
        )
        while not test(state := self.state(client)):
            assert time.monotonic() < deadline, state | {"ticks": None}
        return state

    def play_on(self, ticks=3):
        start = serial(self.state())
        return self.until(lambda state: serial(state) >= start + ticks)

    def settle(self):
        """Back to holding, from wherever a test left it."""
        self.send("end")
        state = self.until(lambda state: state["phase"] in ("idle", "review", "stopped", "fault"))
        if state["fault"]:
            self.send("clear")
        if state["collect"]["review"]:
            self.send("discard")

    def subscriber_saw(self):
        """For each episode, whether a teleoperator drove at each step."""
        return [json.loads(line) for line in (self.folder / "episodes").read_text().splitlines()]

    def interrupt(self):
        self.child.send_signal(signal.SIGINT)
        assert self.child.wait(120) == 130


def serial(state):
    return state["ticks"][-1]["serial"] if state["ticks"] else 0


def measured(state):
    return [joint["measured"] for joint in state["joints"]]


@contextmanager
def console(folder, *keys, heartbeat_s=60):
    from tests.commands import started  # The console's own process loads this file, and has no `tests`.

    own = [f"out={folder}/runs/out", f"console.runs={folder}/runs", f"console.heartbeat_s={heartbeat_s}"]
    own.append(f"subscribers=[{{_target_:'{__file__}:EpisodeNotes',notes:'{folder}'}}]")
    with started("console", *own, *_PATIENT, *keys) as child:
        yield Client(child, folder)
