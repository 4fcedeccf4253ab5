"""A robot, a policy, a monitor and a corrector whose numbers are the same on every CPU.

They use only elementwise arithmetic. Each folds everything that it is told into its output, so a loop that
tells it anything else gives other commands.
"""

import time
import zlib

import numpy as np

from policyloop import (
    ActionKind,
    Backend,
    Camera,
    Channel,
    Finding,
    Monitor,
    Observation,
    Policy,
    PolicySpec,
    RobotSpec,
    Verdict,
)
from policyloop.robot.control.monitors import Caution, Guidance

JOINTS = (
    Channel("hip", "rad", -1.5, 1.5, max_speed=2.0, max_acceleration=60.0),
    Channel("knee", "rad", -0.45, 0.45, max_speed=3.0),
    Channel("gripper", "opening", 0.0, 1.0, max_speed=4.0),
)
ARM = RobotSpec(name="arm", rate_hz=30, state=JOINTS, action=JOINTS, cameras=(Camera("front", 4, 4),))
CHUNK_ROWS = 16


def triangle(phase):
    """A wave between -1 and 1 with a period of 1. Unlike a sine, it needs no maths library."""
    return 4 * np.abs(phase % 1 - 0.5) - 1


def digest(value) -> float:
    """A number from 0 to 1 for a text, a number or an array."""
    if isinstance(value, np.ndarray):
        weights = 1 + np.arange(value.size) % 7
        return float(triangle(0.1 * sum((value.ravel().astype(float) * weights).tolist()))) / 2 + 0.5
    return zlib.crc32(str(value).encode()) % 1000 / 1000


class Arm(Backend):
    """Joints that lag behind their commands. Its image shows the tick, so an old image can be told apart."""

    spec, simulated, instruction, max_ticks = ARM, True, "wave", 48

    def __init__(self, pushed_at=None, blocked=(), succeeds_at=None):
        self._pushed_at, self._blocked, self._succeeds_at = pushed_at, blocked, succeeds_at

    def reset(self, seed):
        self._tick, self._state = 0, np.array([0.05 * (seed % 5), -0.1, 0.5])

    def observe(self):
        image = np.full((4, 4, 3), self._tick * 5 % 256, np.uint8)
        return Observation(
            self._state,
            {"front": image},
            time.monotonic_ns(),
            success=True if self._tick == self._succeeds_at else None,
            disturbed=self._tick == self._pushed_at,
        )

    def act(self, action):
        self._tick += 1
        if self._tick not in self._blocked:
            self._state = self._state + 0.6 * (action - self._state)
        if self._tick == self._pushed_at:
            self._state = self._state + np.array([0.3, -0.1, 0.0])


class Waver(Policy):
    """Moves from the state towards a wave, shifted by everything else in the request."""

    def __init__(self, methods=("rtc", "prefix", "future_state", "stream", "guided"), **changes):
        self.spec = PolicySpec.for_robot(
            ARM, name="waver", chunk_rows=CHUNK_ROWS, methods=methods, max_delay=7, **changes
        )

    def plan(self, request):
        request.memory["calls"] = request.memory.get("calls", 0) + 1
        told = [request.method, request.delay, request.seed, request.instruction, request.memory["calls"]]
        told += sorted(request.options)
        told += [request.options[key] for key in sorted(request.options)]
        for frame in request.history:
            told += [frame.tick, frame.state, *frame.images.values()]
        if request.committed is not None:
            told += [len(request.committed), request.committed]
        shift = 0.02 * sum(digest(each) * (1 + index % 3) / 3 for index, each in enumerate(told))
        rows = np.arange(CHUNK_ROWS)[:, None]
        wave = triangle((request.tick + rows) / np.array([50, 36, 28]) + 0.25)
        goal = wave * np.array([0.5, 0.45, 0.4]) + np.array([0, 0, 0.4]) + shift
        state = request.state.astype(float)
        chunk = state + np.minimum(1, (rows + 1) / 6) * (goal - state)
        if self.spec.action_kind.is_incremental:
            per_tick = ARM.rate_hz if self.spec.action_kind is ActionKind.JOINT_VELOCITY else 1
            chunk[:, :2] = per_tick * np.diff(chunk, axis=0, prepend=state[None])[:, :2]
        if self.spec.relative:
            chunk[:, :2] -= state[:2]
        return chunk


class Alarms(Monitor):
    """Gives `verdict` at the ticks `at`. Its score depends on all that it is shown."""

    def __init__(self, at=(13, 29, 30, 31), verdict=Verdict.REPLAN, cautions=False, guides=False):
        self._at, self._verdict, self.cautions, self.guides = at, verdict, cautions, guides

    def check(self, scene):
        score = digest(scene.observation.state) + digest(scene.executed) + digest(scene.upcoming)
        if scene.tick not in self._at:
            return Finding(score=score)
        actions = scene.executed + 0.01 * np.eye(4, 3, -1)
        return Finding(
            self._verdict,
            score,
            "It was due.",
            caution=Caution(horizon=3, ticks=10) if self.cautions else None,
            guidance=Guidance(actions, 2 * actions, np.ones(3), 1.0) if self.guides else None,
        )


class Nudger:
    """Stands in for `ResidualCorrector`. Its residual depends on the last two observations."""

    def attach(self, robot, policy):
        pass

    def reset(self):
        self._states = []

    def note(self, observation):
        self._states.append(observation.state)

    def adjust(self, action):
        newest, before = self._states[-1], self._states[-2:][0]
        return action + np.clip(0.1 * (newest - action) + 0.2 * (newest - before), -0.02, 0.02)
