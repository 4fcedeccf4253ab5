"""Monitors that need no training: tracking error, no progress, a frozen camera and a keep-out box."""

from abc import abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from policyloop.robot.control.monitors.base import Finding, Monitor, Scene, Verdict
from policyloop.robot.control.monitors.joints import Positions
from policyloop.robot.control.workspace import corner
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.kinematics import ArmModels
from policyloop.robot.spec import Array, Image, RobotSpec, names, require_positive

Response = Literal["replan", "recover", "stop"]


class Rule(Monitor):
    """A rule forgets what it saw when it fires. "recover" takes its motion from a `Supervisor`."""

    def __init__(self, verdict: Response) -> None:
        if verdict not in get_args(Response):
            raise unknown_name("verdict", verdict, get_args(Response))
        self._verdict = Verdict[verdict.upper()]

    def check(self, scene: Scene) -> Finding:
        if (cause := self.violation(scene)) is None:
            return Finding()
        self.reset()
        return Finding(self._verdict, cause=cause)

    @abstractmethod
    def violation(self, scene: Scene) -> str | None:
        """What is wrong, as a sentence for the user."""


def ticks(seconds: float, robot: RobotSpec) -> int:
    return max(1, round(seconds * robot.rate_hz))


_MEMORY_S = 1.0
"""Increments are summed over this long, besides the lag, to tell where a joint should be."""


class TrackingError(Rule):
    """Fires when a joint has been more than `tolerance` from all its targets of the last `lag_s`.

    With end-effector actions it watches that point instead, within `tool_tolerance` metres.
    """

    def __init__(
        self,
        verdict: Response = "recover",
        tolerance: float = 0.08,
        gripper_tolerance: float = 0.3,
        lag_s: float = 0.2,
        patience_s: float = 0.07,
        tool_tolerance: float = 0.02,
    ) -> None:
        super().__init__(verdict)
        require_positive("tracking.tolerance", tolerance)
        require_positive("tracking.gripper_tolerance", gripper_tolerance)
        require_positive("tracking.tool_tolerance", tool_tolerance)
        require_positive("tracking.lag_s", lag_s)
        require_positive("tracking.patience_s", patience_s)
        self._arm_tolerance, self._gripper_tolerance = tolerance, gripper_tolerance
        self._tool_tolerance = tool_tolerance
        self._lag_s, self._patience_s = lag_s, patience_s

    def attach(self, robot: RobotSpec) -> None:
        self._robot, self._watched = robot, Positions(robot, "monitor.tracking")
        self._arm = np.array([not channel.is_gripper for channel in self._watched.channels])
        tolerance = self._tool_tolerance if self._watched.of_end_effectors else self._arm_tolerance
        self._tolerance = np.where(self._arm, tolerance, self._gripper_tolerance)
        self._lag, self._patience = ticks(self._lag_s, robot), ticks(self._patience_s, robot)
        self.reset()

    def reset(self) -> None:
        memory = self._lag + ticks(_MEMORY_S, self._robot)
        self._positions: deque[Array] = deque(maxlen=memory + 1)
        self._executed: deque[Array] = deque(maxlen=memory)
        self._ticks_off = np.zeros(len(self._tolerance), int)

    def violation(self, scene: Scene) -> str | None:
        if self._positions:
            self._executed.append(scene.executed)
        self._positions.append(self._watched.measured(scene.observation.state))
        if len(self._executed) < self._lag:
            return None
        error = self._error()
        self._ticks_off = np.where(error > self._tolerance, self._ticks_off + 1, 0)
        worst = int(self._ticks_off.argmax())
        if self._ticks_off[worst] < self._patience:
            return None
        channel = self._watched.channels[worst]
        return (
            f"'{channel.name}' is {error[worst]:.2f} {channel.unit} from where it was sent. "
            "Something may be blocking or pushing the arm."
        )

    def _error(self) -> Array:
        targets = self._watched.path(self._positions[0], np.array(self._executed))[-self._lag :]
        below, above = targets.min(0) - self._positions[-1], self._positions[-1] - targets.max(0)
        # A gripper that stays more open than it was told to is holding something.
        return np.asarray(np.maximum(below, above * self._arm))


class NoProgress(Rule):
    """Fires when no channel of the state has ranged over more than `min_motion` in `patience_s`."""

    def __init__(
        self, verdict: Response = "recover", min_motion: float = 0.05, patience_s: float = 2.0
    ) -> None:
        super().__init__(verdict)
        require_positive("progress.min_motion", min_motion)
        require_positive("progress.patience_s", patience_s)
        self._min_motion, self._patience_s = min_motion, patience_s

    def attach(self, robot: RobotSpec) -> None:
        self._states: deque[Array] = deque(maxlen=ticks(self._patience_s, robot) + 1)
        self._previous = np.zeros(len(robot.action))

    def reset(self) -> None:
        self._states.clear()

    def violation(self, scene: Scene) -> str | None:
        previous, self._previous = self._previous, scene.executed
        # Waiting for a chunk does not count: an arm whose server is gone must hold, not start a recovery.
        if not len(scene.upcoming) and np.array_equal(previous, scene.executed):
            return None
        self._states.append(scene.observation.state)
        if len(self._states) != self._states.maxlen or np.ptp(self._states, axis=0).max() > self._min_motion:
            return None
        return f"The arm has hardly moved for {self._patience_s:g} s."


_SAMPLES_A_SIDE = 48


class FrozenCamera(Rule):
    """Fires when a camera's frames are identical or blank for `patience_s`, while the arm moves.

    The arm has moved once a joint is `min_motion` from where it was. A frame is blank if the standard
    deviation of its brightness, from 0 to 255, is below `min_contrast`.
    """

    def __init__(
        self,
        verdict: Response = "stop",
        patience_s: float = 0.3,
        min_motion: float = 0.05,
        min_contrast: float = 3.0,
    ) -> None:
        super().__init__(verdict)
        require_positive("camera.patience_s", patience_s)
        require_positive("camera.min_motion", min_motion)
        require_positive("camera.min_contrast", min_contrast)
        self._patience_s, self._min_motion, self._min_contrast = patience_s, min_motion, min_contrast
        self._previous: dict[str, Image] = {}
        self._onsets: dict[str, tuple[int, Array]] = {}

    def attach(self, robot: RobotSpec) -> None:
        self._cameras, self._patience = names(robot.cameras), ticks(self._patience_s, robot)
        self._arm = np.array([not channel.is_gripper for channel in robot.state])

    def reset(self) -> None:
        self._previous.clear()
        self._onsets.clear()

    def violation(self, scene: Scene) -> str | None:
        pose = scene.observation.state[self._arm]
        for camera in self._cameras:
            if (symptom := self._symptom(camera, scene.observation.images[camera])) is None:
                self._onsets.pop(camera, None)
                continue
            since, pose_then = self._onsets.setdefault(camera, (scene.tick, pose))
            if scene.tick - since >= self._patience and (np.abs(pose - pose_then) > self._min_motion).any():
                return f"The camera '{camera}' {symptom}"
        return None

    def _symptom(self, camera: str, image: Image) -> str | None:
        previous, self._previous[camera] = self._previous.get(camera), image
        stride = max(1, len(image) // _SAMPLES_A_SIDE)
        if image[::stride, ::stride].mean(2).std() < self._min_contrast:
            return "shows a blank picture while the arm moves. It may be covered."
        if previous is not None and np.array_equal(previous, image):
            return "repeats one frame while the arm moves. Check its cable."
        return None


class KeepOut(Rule):
    """Fires when the scheduled actions would take an end effector into a box.

    `low` and `high` are its corners, in metres. Only the end effector's point is checked, not the links.
    Each arm is checked in its own model's frame. End-effector actions give the points without a model.
    """

    def __init__(
        self,
        kinematics: ArmModels,
        low: Sequence[float],
        high: Sequence[float],
        verdict: Response = "stop",
        lookahead_s: float = 0.5,
    ) -> None:
        super().__init__(verdict)
        require_positive("keep_out.lookahead_s", lookahead_s)
        self._kinematics, self._lookahead_s = kinematics, lookahead_s
        self._low, self._high = corner("keep_out.low", low), corner("keep_out.high", high)
        if not (self._low < self._high).all():
            raise ConfigError(f"keep_out.low must be below keep_out.high on each axis, not {low} and {high}.")

    def attach(self, robot: RobotSpec) -> None:
        self._watched = Positions(robot, "monitor.keep_out")
        self._lookahead, self._period_s = ticks(self._lookahead_s, robot), robot.period_s
        if not self._watched.of_end_effectors:
            self._arms = self._kinematics.arms(robot, "monitor.keep_out.kinematics")

    def check(self, scene: Scene) -> Finding:
        # A chunk's first action is executed unjudged, so replanning alone could creep through the box.
        tools = self._points(self._watched.measured(scene.observation.state))
        if ((self._low <= tools) & (tools <= self._high)).all(1).any():
            return Finding(Verdict.STOP, cause="The end effector is inside the keep-out box.")
        return super().check(scene)

    def violation(self, scene: Scene) -> str | None:
        here = self._watched.measured(scene.observation.state)
        path = self._watched.path(here, scene.upcoming[: self._lookahead])
        tracks = np.stack([self._points(positions) for positions in (here, *path)], axis=1)
        entries = np.flatnonzero(np.any([self._crosses(track) for track in tracks], axis=0))
        if not len(entries):
            return None
        seconds = (entries[0] + 1) * self._period_s
        return f"The chunk would take the end effector into the keep-out box in {seconds:.2f} s."

    def _points(self, positions: Array) -> Array:
        """One point for each arm."""
        if self._watched.of_end_effectors:
            return positions[[channel.unit == "m" for channel in self._watched.channels]].reshape(-1, 3)
        return np.array([arm.pose(positions[arm.columns]).position for arm in self._arms])

    def _crosses(self, points: Array) -> Array:
        """Whether each line from a point to the next meets the box. A fast move could skip a thin one."""
        steps = np.diff(points, axis=0)
        steps[steps == 0] = 1e-12
        shares = (np.stack([self._low, self._high])[:, None] - points[:-1]) / steps
        return np.asarray(shares.min(0).max(1).clip(min=0) <= shares.max(0).min(1).clip(max=1))
