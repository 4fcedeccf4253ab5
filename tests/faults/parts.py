"""A light arm and policy for the command line to load, so that the time goes into the faults."""

import time
from pathlib import Path

import numpy as np

from policyloop import Backend, Camera, Channel, Observation, RobotSpec

RATE_HZ, ROWS, CREEP_RAD = 30, 16, 0.001
JOINTS = (
    Channel("a", "rad", -2, 2, 3.0, 45.0),
    Channel("b", "rad", -2, 2, 3.0, 45.0),
    Channel("grip", "opening", 0, 1, 3.0, 45.0),
)


class LoggedArm(Backend):
    """Follows its commands exactly, and appends each to `log` with its time, as an independent witness."""

    unattended = True

    def __init__(self, log: str):
        cameras = (Camera("eye", 32, 32),)
        self.spec = RobotSpec(name="logged", rate_hz=RATE_HZ, state=JOINTS, action=JOINTS, cameras=cameras)
        self._state = np.array([0.0, 0.0, 0.5])
        self._log = Path(log).open("ab", buffering=0)  # noqa: SIM115 - see close

    def reset(self, seed):
        pass

    def observe(self):
        image = np.full((32, 32, 3), round(128 + 60 * self._state[0]), np.uint8)
        return Observation(self._state, {"eye": image}, time.monotonic_ns())

    def act(self, action):
        self._state = np.array(action)
        self._log.write(np.append(time.monotonic(), action).tobytes())

    def close(self):
        self._log.close()


class LoggedModel(LoggedArm):
    simulated = True


def creep(request, speed=CREEP_RAD):
    """Moves the first joint on from where it is seen, at one speed. It turns round only near the limits."""
    heading = request.memory.setdefault("heading", 1)
    if abs(request.state[0]) > 1.9:
        heading = request.memory["heading"] = -np.sign(request.state[0])
    return request.state + np.outer(np.arange(1, ROWS + 1), [heading * speed, 0, 0])


def reckless(request):
    """Every few seconds it asks for leaps to far beyond the joints' ranges."""
    if request.tick % 300 < 200:
        return creep(request)
    return np.tile(np.random.default_rng([request.seed, request.tick // 50]).uniform(-9, 9, 3), (ROWS, 1))


def hang(request):
    """Never answers in an episode, and leaves a file to say so."""
    if request.tick > 0:
        Path("hung").touch()
        time.sleep(1000)
    return creep(request)
