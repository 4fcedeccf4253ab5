"""Arms, a policy and a person on an injected clock, with whatever can go wrong among them.

The arms lag behind their goals, meet obstacles, and report their joints as late as their camera. All that
happens is logged for `checker.py`.
"""

import threading
from bisect import bisect_right
from collections import deque

import numpy as np

from policyloop import Backend, BackendFault, Channel, Observation, PolicySpec, RobotSpec
from policyloop.robot.control.operator import Operator, Question, Signal
from policyloop.robot.control.teleoperator import Teleoperator
from policyloop.robot.link import Reply

RATE_HZ, LOW, HIGH, MAX_SPEED, MAX_ACCELERATION = 30, -1.5, 1.5, 3.0, 10.0
JOINTS = tuple(Channel(name, "rad", LOW, HIGH, MAX_SPEED, MAX_ACCELERATION) for name in ("hip", "knee"))
PARK = {"hip": LOW, "knee": 0.3}
SERVO_LAG_S = 0.03


class World:
    """The injected clock. An event is (seconds, whether they count from the first request, name, value)."""

    def __init__(self, stop_file):
        self.now_s, self.stop_file = 1000.0, stop_file
        self.arms, self.person = [], None
        self.begin_run([])

    def begin_run(self, events):
        self.log, self._pending, self._until = [], {}, {}
        self._events = deque()
        self._after_request = [(after_s, *rest) for after_s, in_episode, *rest in events if in_episode]
        self._add([(0.3 + after_s, *rest) for after_s, in_episode, *rest in events if not in_episode])
        self.stop_file.unlink(missing_ok=True)

    def note_request(self):
        self.note("request")
        self._add(self._after_request)
        self._after_request = []

    def monotonic_ns(self):
        return round(1e9 * self.now_s)

    def sleep(self, seconds):
        self.pass_time(seconds)
        for thread in threading.enumerate():  # The thread that stores an episode keeps up with this clock.
            if thread.name == "policyloop-hold" and not self.is_on("storing"):
                thread.join()
        self.freeze_if_due("sleep")
        if self.take("ctrl-c"):
            self.note("interrupt")
            raise KeyboardInterrupt

    def pass_time(self, seconds):
        end_s = self.now_s + seconds
        while self._events and self._events[0][0] <= end_s:
            at_s, name, value = self._events.popleft()
            self._move_on_to(max(at_s, self.now_s))
            self._happen(name, value)
        self._move_on_to(end_s)

    def freeze_if_due(self, place):
        if seconds := self.take(f"freeze in {place}"):
            self.note("freeze", seconds)
            self.pass_time(seconds)

    def take(self, name):
        return self._pending.pop(name, None)

    def turn_on(self, name, seconds):
        self._until[name] = max(self.now_s + seconds, self._until.get(name, 0))

    def is_on(self, name):
        return self.now_s < self._until.get(name, 0)

    def note(self, name, value=None):
        self.log.append((self.now_s, name, value))

    def _add(self, events):
        timed = [(self.now_s + after_s, *rest) for after_s, *rest in events]
        self._events = deque(sorted([*self._events, *timed], key=lambda event: event[0]))

    def _happen(self, name, value):
        if name == "stop file":
            self.stop_file.touch()
            self.note("stop")
        elif name == "obstacle":
            self.arms[value % len(self.arms)].block()
        elif name == "key":
            self.person and self.person.press(value)
        elif name in ("server down", "camera frozen"):
            self.turn_on(name, value)
        else:
            self._pending[name] = value

    def _move_on_to(self, time_s):
        for arm in self.arms:
            arm.move(time_s - self.now_s, time_s)
        self.now_s = time_s


class Arm(Backend):
    spec = RobotSpec(name="arm", rate_hz=RATE_HZ, state=JOINTS, action=JOINTS)
    park_pose = PARK

    def __init__(self, world, pose, camera_delay_s, start_pose):
        self.world, self.pose, self.goal = world, np.array(pose), None
        self.start_pose = start_pose
        self.walls, self.poses = (-np.inf, np.inf), [(world.now_s - 1, self.pose)]
        self._delay_s, self._frame_s = camera_delay_s, world.now_s
        world.arms.append(self)

    def block(self):
        """The hip can move no more than this from where it is."""
        self.walls = self.pose[0] - 0.05, self.pose[0] + 0.05

    def move(self, seconds, now_s):
        if self.goal is not None:
            self.pose = self.goal + (self.pose - self.goal) * np.exp(-seconds / SERVO_LAG_S)
            self.pose[0] = np.clip(self.pose[0], *self.walls)
        self.poses.append((now_s, self.pose))

    def pose_at(self, time_s):
        return self.poses[bisect_right(self.poses, time_s, key=lambda entry: entry[0]) - 1][1]

    def engage(self):
        if self.goal is None:
            self.goal = self.pose

    def release(self):
        self.goal = None
        self.world.note("release", self)

    def reset(self, seed):
        pass

    def observe(self):
        world = self.world
        world.freeze_if_due("observe")
        if world.take("sensors fail"):
            world.turn_on("sensors fail", np.inf)
            world.note("blind")
        if world.is_on("sensors fail"):
            raise BackendFault("The camera is unplugged.")
        state_s = world.now_s - self._delay_s
        if not world.is_on("camera frozen"):
            self._frame_s = state_s
        world.note("frame age", world.now_s - self._frame_s)
        stamps = {"capture_ns": int(1e9 * self._frame_s) - 1, "state_ns": int(1e9 * state_s)}
        return Observation(self.pose_at(state_s), {}, newest_state=self.pose, **stamps)

    def act(self, action):
        assert self.goal is not None, "A limp arm was sent a goal."
        self.goal = np.array(action)
        self.world.note("command", (self, self.goal, self.pose))


class Server:
    """A link to a policy that throws each joint from beyond one end of its range to beyond the other."""

    def __init__(self, world, robot, latency_s):
        self.spec = PolicySpec.for_robot(robot, name="thrower", chunk_rows=16)
        self._world, self._latency_s, self._asked, self._count = world, latency_s, {}, 0

    def meet(self, robot):
        pass

    def warm_up(self, request):
        return Reply(0, request.state[None], self._latency_s)

    def reset(self, seed):
        self._asked.clear()
        began_s = self._world.now_s
        while self._world.is_on("server down"):
            self._world.pass_time(0.05)
        self._world.note("blocked", self._world.now_s - began_s)

    def send(self, request):
        self._world.freeze_if_due("request")
        ticks = request.tick + np.arange(16)[:, None] + 7 * request.seed
        chunk = np.where(ticks // (23 + 6 * np.arange(len(request.state))) % 2, -2.0, 2.0)
        if self._world.take("nan"):
            chunk[3] = np.nan
        self._count += 1
        self._asked[self._count] = self._world.now_s + self._latency_s, chunk
        self._world.note_request()
        return self._count

    def cancel(self, request_id):
        self._asked.pop(request_id, None)
        self._world.note("cancel")

    def receive(self, timeout_s):
        for request_id, (due_s, chunk) in self._asked.items():
            if due_s <= self._world.now_s and not self._world.is_on("server down"):
                del self._asked[request_id]
                self._world.note("reply")
                return Reply(request_id, chunk, self._latency_s)
        return None


class Person(Operator):
    """Answers each question after `patience_s`. Keys that were pressed earlier wait in a buffer."""

    present = True

    def __init__(self, world, patience_s):
        self._world, self._patience_s = world, patience_s
        self._keys, self._answer, self._is_asked = deque(), None, False

    def press(self, signal):
        self._keys.append((self._world.now_s, signal))

    def ask(self, question):
        answer = Signal.SUCCESS if question is Question.OUTCOME else Signal.GO
        self._answer, self._is_asked = (self._world.now_s + self._patience_s, answer), True
        self._world.note("question")

    def poll(self):
        if self._answer and self._answer[0] <= self._world.now_s:
            self._keys.append(self._answer)
            self._answer = None
        if not self._keys:
            return None
        pressed_s, signal = self._keys.popleft()
        self._world.note("key", (pressed_s, signal))
        return signal


class Leader(Teleoperator):
    """A person who yanks the leader arm about."""

    def __init__(self, world):
        self._world = world

    def steer(self, observation):
        return np.full(len(observation.state), 2.0 * np.sin(3 * self._world.now_s))
