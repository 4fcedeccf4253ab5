"""A tiny robot and policies whose right behaviour can be worked out by hand."""

import time
from dataclasses import replace

import numpy as np

from policyloop import ActionKind, Backend, Camera, Channel, Observation, Policy, PolicySpec, RobotSpec
from policyloop.robot.control.loop import ControlLoop, Episode, take_robot
from policyloop.robot.control.operator import Operator
from policyloop.robot.link import Reply
from policyloop.robot.spec import names

CHANNELS = (Channel("a"), Channel("b"), Channel("grip", "opening"))
SPEC = RobotSpec(name="point", rate_hz=30, state=CHANNELS, action=CHANNELS, cameras=(Camera("eye", 8, 8),))


class PointRobot(Backend):
    """Follows its commands exactly. Its camera shows the tick."""

    simulated = True

    def __init__(self, spec=SPEC):
        self.spec = spec
        self.reset(0)

    def reset(self, seed):
        self.state, self.commands = np.zeros(len(self.spec.state)), []

    def observe(self):
        image = np.full((8, 8, 3), len(self.commands) % 256, np.uint8)
        return Observation(
            self.state, {camera.name: image for camera in self.spec.cameras}, time.monotonic_ns()
        )

    def act(self, action):
        self.commands.append(action)
        scale = 1 / 30 if self.spec.action_kind is ActionKind.JOINT_VELOCITY else 1
        moves = self.spec.arm_mask & self.spec.action_kind.is_incremental
        self.state = np.where(moves, self.state + scale * action, action)


class Planned(Policy):
    """Plans with a function of the request, and keeps the requests."""

    def __init__(self, plan, robot=SPEC, rows=16, **changes):
        self.spec = PolicySpec.for_robot(robot, name="planned", chunk_rows=rows, **changes)
        self.requests = []
        self._plan = plan

    def plan(self, request):
        self.requests.append(request)
        return self._plan(request)


def ticking(rows=16, **changes):
    """Row i holds the tick that it is meant for."""
    return Planned(lambda r: np.repeat(r.tick + np.arange(rows)[:, None], 3, 1), rows=rows, **changes)


def creeping(rows=16, **changes):
    """Moves on from the measured state by 0.01 a tick."""
    return Planned(lambda r: r.state + 0.01 * np.arange(1, rows + 1)[:, None], rows=rows, **changes)


class DirectLink:
    """Calls the policy at once, so that thousands of ticks need no sockets."""

    def __init__(self, policy):
        self.policy, self.spec = policy, policy.spec
        self.replies, self.cancelled, self.sent = [], [], 0

    def meet(self, robot):
        pass

    def warm_up(self, request):
        """Stands still, and does not trouble the policy, whose requests tests look at."""
        spec, pose = self.spec, dict(zip(names(self.spec.state), request.state, strict=True))
        fixed = [] if spec.action_kind.is_incremental else set(pose) - set(spec.relative)
        return Reply(0, np.array([[pose[name] if name in fixed else 0 for name in names(spec.action)]]), 0.0)

    def reset(self, seed):
        self.replies.clear()

    def send(self, request):
        self.sent += 1
        self.replies.append(Reply(self.sent, np.asarray(self.policy.plan(request), float), 0.0))
        return self.sent

    def cancel(self, request_id):
        self.cancelled.append(request_id)

    def receive(self, timeout_s):
        return self.replies.pop(0) if self.replies else None


def make_loop(policy, strategy="sync", backend=None, max_ticks=40, robot=None, **keys):
    own = {key: keys.pop(key) for key in ("clock", "motion", "safety", "workspace", "stop") if key in keys}
    robot = robot or take_robot(backend or PointRobot(), **{"clock": getattr(backend, "time", None), **own})
    return ControlLoop(robot, policy and DirectLink(policy), strategy=strategy, max_ticks=max_ticks, **keys)


def play(policy, strategy="sync", seed=0, **keys):
    steps = []
    return Episode(make_loop(policy, strategy, **keys), seed, steps.append).run(), steps


LIMITED = (
    Channel("a", "rad", -2, 2, 3.0, 90.0),
    Channel("b", "rad", -2, 2, 3.0, 90.0),
    Channel("grip", "opening", 0, 1, 3.0),
)
ARM = RobotSpec(name="arm", rate_hz=30, state=LIMITED, action=LIMITED)


class FakeTime:
    """Passes only in `sleep`, so that the wall clock takes no time and has no jitter."""

    def __init__(self):
        self.now_ns = 10**12

    def monotonic_ns(self):
        return self.now_ns

    def sleep(self, seconds):
        self.now_ns += round(1e9 * seconds)
        time.sleep(0)  # Lets a thread that stores an episode run.


class PointArm(PointRobot):
    """A physical one: it stays where it is between episodes, and moves only while powered."""

    simulated = False

    def __init__(self, spec=ARM, **attributes):
        self.spec, self.powered, self.time = spec, False, FakeTime()
        self.state, self.commands = np.array([1.0, -0.5, 0.3]), []
        vars(self).update(attributes)

    def observe(self):
        return replace(super().observe(), capture_ns=self.time.monotonic_ns())

    def engage(self):
        self.powered = True

    def release(self):
        self.powered = False

    def reset(self, seed):
        self.reset_at = len(self.commands)

    def act(self, action):
        assert self.powered
        super().act(action)


class Scripted(Operator):
    """Gives `signals[n]` once the n-th step has been seen, and `answers` in turn after a short wait."""

    present = True

    def __init__(self, signals=(), answers=()):
        self.signals, self.answers = dict(signals), list(answers)
        self.steps, self.questions, self.queue = [], [], []

    def see(self, step):
        self.steps.append(step)
        if len(self.steps) in self.signals:
            self.queue.append(self.signals[len(self.steps)])

    def ask(self, question):
        self.questions.append(question)
        self.queue += [None] * 5 + [self.answers.pop(0)]

    def poll(self):
        return self.queue.pop(0) if self.queue else None
