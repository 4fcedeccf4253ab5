"""The dense monitor's model: what each cell of a coarse picture should show now, given an earlier one.

Training calibrates by running this same code, so that the threshold fits the score that is deployed.
"""

import itertools
import math
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from msgspec import Struct

from policyloop.robot.control.monitors.latent_model import Prediction
from policyloop.robot.control.monitors.memory import Memory, Setback
from policyloop.robot.control.monitors.repeats import MOST_REPEATS, Repeats
from policyloop.robot.control.onnx_graph import OnnxGraph
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.images import fit
from policyloop.robot.spec import Array, Camera, PolicySpec, names

FORMAT = 2
NETWORK = "monitor_dense.onnx"
GRID = 32
"""Every camera is stretched to this many cells a side."""
MIDDLE_GAP, OLDEST_PLAN = 8, (12, 32)
"""In ticks. Each frame is compared with the last one, with one `MIDDLE_GAP` old, and with the one that the
plan was made from, as far as its age lies within `OLDEST_PLAN`."""
LEAD = 2
"""The ticks before the earlier frame from which the predictor sees how things were moving."""

_EDGE_CELLS = 6
_INTRUDING = (1.0, 1.6)
"""The surprise at which a cell begins to count as part of something that came in, and wholly does."""
_SETBACK_OFFSET = 0.5
"""Added to a setback, which is mostly near 0, so that its logarithm spreads as the other measures' do."""
_DARKEST = 8
"""A picture whose median is below this many levels is not brightened further, which would show only noise."""

Boxes = dict[str, list[tuple[float, float, float, float]]]
"""By camera: left, top, right and bottom, as shares of the picture."""


class Card(Struct):
    format: int
    spec: PolicySpec
    peaks: list[float]
    """The highest score of each held-out good episode, oldest first."""
    cameras: tuple[Camera, ...]
    """As they were recorded, before resizing."""
    episode_s: float
    """The mean length of those episodes."""
    centres: list[float]
    spreads: list[float]
    """The `Scale` of `Deviation.measures`."""
    strangest: list[float]
    """For each camera, the strangeness above which the scene is no longer the one that it was fitted on."""
    tolerated: list[float]
    """For each gap, an error in log colour that is added to the predictor's own uncertainty."""
    mask: Boxes


class Deviation(NamedTuple):
    surprise: Array
    """(gap, camera, row, column)"""
    gaps: Array
    measures: Array
    """The highest surprise for each gap and camera, and last of all the setback."""
    strangeness: Array
    """For each camera, how far its pictures have been from the typical one: the last second's median."""
    prediction: Prediction
    """For the shortest gap."""


class DenseModel:
    """Takes an episode's frames one after another."""

    def __init__(
        self, folder: Path, spec: PolicySpec, episode_s: float, tolerated: Sequence[float], *masks: Boxes
    ) -> None:
        self._tolerated = np.array(tolerated, np.float32).reshape(-1, 1, 1, 1, 1)
        cameras = names(spec.cameras)
        self._network = OnnxGraph(folder / NETWORK)
        self._memory = Memory.load(folder)
        self._setback = Setback(spec.rate_hz, episode_s)
        self._has_phases = bool(self._memory.phases.any())
        self.masked = np.array(
            [_cells([b for mask in masks for b in mask.get(name, ())]) for name in cameras]
        )
        """(camera, row, column)"""
        if self.masked.all():
            raise ConfigError("The mask covers every picture whole, so the monitor would see nothing.")
        depth = OLDEST_PLAN[1] + MOST_REPEATS + LEAD + 1
        self._frames: deque[Array] = deque(maxlen=depth)
        self._states, self._actions = (
            np.zeros((depth, len(spec.state)), np.float32),
            np.zeros((depth, len(spec.action))),
        )
        self._repeated: deque[Array] = deque(maxlen=depth)
        self._strangeness = np.zeros((math.ceil(spec.rate_hz / 3), len(cameras)))
        self.reset()

    def reset(self) -> None:
        self._strangeness[:] = 0
        self._repeats = Repeats(~self.masked)
        self.forget()

    def forget(self, keep_newest: bool = False) -> None:
        """No later frame is compared with those seen so far."""
        self._setback.reset()
        self._surprise = np.zeros((3, *self.masked.shape), np.float32)
        self._gaps, self._turns = np.ones(3, int), itertools.cycle(range(3))
        for history in (self._frames, self._repeated):
            while len(history) > keep_newest:
                history.popleft()

    def compare(self, images: Array, state: Array, executed: Array, plan_age: int) -> Deviation | None:
        """`images` are (camera, height, width, 3), and `executed` led to them. None for a first frame."""
        cells = shrink(images)
        frames, seen = self._frames, features(cells)
        self._repeated.append(self._repeats.add(cells))
        if frames:  # What goes on under the mask must not sway the prediction elsewhere.
            np.copyto(seen, frames[-1], where=self.masked[:, None])
        frames.append(seen)
        for history, newest in ((self._states, state), (self._actions, executed)):
            history[:-1], history[-1] = history[1:], newest
        if len(frames) == 1:
            return None
        # What shows only over many ticks can wait for two more, so the memory and the long gaps take turns.
        if not (turn := next(self._turns)):
            self._phase, strangeness = self._memory.compare(seen, state, ~self.masked[:, None])
            self._strangeness = np.vstack([self._strangeness[1:], strangeness])
            self._lasting = np.sort(self._strangeness, 0)[len(self._strangeness) // 2]
        plan_gap = min(max(plan_age, OLDEST_PLAN[0]), OLDEST_PLAN[1])
        prediction = self._judge(sorted({0, turn}), (1, MIDDLE_GAP, plan_gap))
        setback = self._setback.add(self._phase, waited=np.array_equal(*self._actions[-2:]))
        measures = np.append(self._surprise.max((2, 3)), (setback + _SETBACK_OFFSET) * self._has_phases)
        return Deviation(self._surprise.copy(), self._gaps.copy(), measures, self._lasting, prediction)

    def _judge(self, judged: list[int], wanted_gaps: Sequence[int]) -> Prediction:
        """Renew the newest frame's surprise for the gaps with these indices, of which 0 is the first."""
        now, seen = len(self._frames) - 1, self._frames[-1]
        gaps = np.array([now - self._fresh_frame(now - wanted_gaps[index]) for index in judged])
        context = describe(*self._motion(), np.full(len(gaps), now), gaps, 0)
        expected, spread = self._predict(now - gaps, seen, context)
        errors = np.abs(seen - expected)
        surprise = _surprise(errors, spread + self._tolerated[judged]) * (
            1 - _entering(_surprise(errors, spread))
        )
        surprise *= ~(self.masked | self._repeated[-1][:, None, None])
        self._surprise[judged], self._gaps[judged] = _filtered(cv2.blur, surprise, (3, 3)), gaps
        return Prediction(*(each.ravel() for each in (self._frames[-2], seen, expected[0], spread[0])))

    def changes(self, actions: Array) -> Array:
        """(action, feature): how the newest frame would change in one tick of each of `actions`."""
        now, count = len(self._frames) - 1, len(actions)
        states, executed = self._motion()
        states, upcoming, gap = np.vstack([states, states[-1]]), np.array([now + 1]), np.ones(1, int)
        context = [describe(states, np.vstack([executed, each]), upcoming, gap, 0) for each in actions]
        expected = self._predict(np.full(count, now), self._frames[-1], np.vstack(context))[0]
        return np.asarray(expected - self._frames[-1]).reshape(count, -1)

    def _motion(self) -> tuple[Array, Array]:
        """The state at each kept frame, and the action that led to it."""
        return self._states[-len(self._frames) :], self._actions[-len(self._frames) :]

    def _fresh_frame(self, index: int) -> int:
        """A repeated frame is older than its tick's joints, so the one that it repeats stands in for it."""
        earlier = range(index, max(index - MOST_REPEATS, 0) - 1, -1)
        return next((each for each in earlier if not self._repeated[each].any()), max(index, 0))

    def _predict(self, starts: Array, seen: Array, context: Array) -> list[Array]:
        before = np.array([self._frames[start] for start in starts])
        earlier = np.array([self._frames[max(start - LEAD, 0)] for start in starts])
        return self._network(before, earlier, np.array([seen] * len(starts)), context)


def resize(image: Array, camera: Camera) -> Array:
    """As `fit`, but a large image is halved and then sampled. That is quicker, and a cell is still a mean."""
    height, width = image.shape[:2]
    if height < 2 * camera.height or width < 2 * camera.width:
        return fit(image, camera)
    half = cv2.resize(image, (width // 2, height // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(half, (camera.width, camera.height), interpolation=cv2.INTER_LINEAR)


def shrink(images: Array) -> Array:
    """(camera, height, width, 3) to (camera, row, column, 3)."""
    # Each cell takes in the same rows whether the pictures are resized one by one or as one tall picture.
    tall = np.concatenate(images)
    return fit(tall, Camera("cells", len(images) * GRID, GRID)).reshape(-1, GRID, GRID, 3)


def features(cells: Array) -> Array:
    """(..., row, column, 3) colours to (..., 3, row, column) lightness, red-green and yellow-blue.

    They are logarithms of each channel over its median, which cancels exposure and white balance.
    """
    planes = np.ascontiguousarray(np.moveaxis(cells, -1, -3), np.float32).reshape(*cells.shape[:-3], 3, -1)
    sample = planes[..., ::3]
    middle = sample.shape[-1] // 2
    median = np.partition(sample, middle)[..., middle, None]
    opponents = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]], np.float32)
    mixed = opponents @ np.log(planes / np.maximum(median, _DARKEST) + 0.15)
    return np.asarray(mixed).reshape(*cells.shape[:-3], 3, GRID, GRID)


def describe(states: Array, executed: Array, now: Array, gap: Array, first: Array | int) -> Array:
    """What the predictor is told of the robot, for frames `now` that are compared with those `gap` earlier.

    `executed[t]` led to `states[t]`, and nothing before `first` is known. The state at `now` is left out,
    so that an arm that does not obey is a surprise too.
    """
    then = now - gap
    ticks = np.maximum([now - 1, then, now - 2, now - 4, now - 1 - gap // 2, then - LEAD], first)
    last, start, *passed, lead = states[ticks]
    action, *older = executed[np.maximum([now, now - 1, now - 2], first)]
    motions = [last - each for each in (start, *passed)] + [start - lead] + [action - each for each in older]
    timing = np.transpose([np.log(gap), then - ticks[-1]])
    return np.hstack([last, action, start, *motions, timing], dtype=np.float32)


def parse_mask(key: str, given: Mapping[str, Any] | None, cameras: Sequence[str]) -> Boxes:
    """A camera may have one box or a list of them."""
    usage = "[left, top, right, bottom] as shares of the picture from 0 to 1, or a list of such boxes"
    if not isinstance(given, Mapping | None):
        raise ConfigError(
            f"{key} must name cameras, such as {{{cameras[0]}: [0, 0, 0.2, 1]}}, not {given!r}."
        )
    mask: Boxes = {}
    for camera, wanted in (given or {}).items():
        if str(camera) not in cameras:
            raise unknown_name(f"camera in {key}", str(camera), cameras)
        try:
            boxes = np.atleast_2d(np.array(wanted, float))
        except (TypeError, ValueError):
            boxes = np.zeros((0, 0))
        if boxes.shape[1:] != (4,) or not (
            (boxes[:, :2] >= 0).all() and (boxes[:, :2] < boxes[:, 2:]).all() and (boxes <= 1).all()
        ):
            raise ConfigError(f"{key}.{camera} must be {usage}, not {wanted}.")
        mask[str(camera)] = list(map(tuple, boxes.tolist()))
    return mask


def _cells(boxes: Sequence[Sequence[float]]) -> Array:
    """Every cell that a box touches."""
    covered = np.zeros((GRID, GRID), bool)
    for box in np.reshape(boxes, (-1, 4)) * GRID:
        (left, top), (right, bottom) = box[:2].astype(int), np.ceil(box[2:]).astype(int)
        covered[top:bottom, left:right] = True
    return covered


def _surprise(errors: Array, spread: Array) -> Array:
    """The mean over the three channels of log(1 + error / spread)."""
    ratios = errors / spread + 1
    return np.asarray(np.log(ratios[:, :, 0] * ratios[:, :, 1] * ratios[:, :, 2]) / 3)


def _entering(surprise: Array) -> Array | float:
    """From 0 to 1: whether a cell near the picture's edge is surprising all the way out to that edge.

    That is something passing by. An object that moves has calm cells around it, and a hand that reaches in
    further, a bumped camera and a covered one all show beyond this margin.
    """
    low, high = _INTRUDING
    if max(surprise[..., :: GRID - 1].max(), surprise[..., :: GRID - 1, :].max()) <= low:
        return 0.0
    reach = np.zeros_like(surprise)
    for seen, found in ((surprise, reach), (surprise.swapaxes(-1, -2), reach.swapaxes(-1, -2))):
        for inwards in (np.s_[..., :_EDGE_CELLS, :], np.s_[..., : -_EDGE_CELLS - 1 : -1, :]):
            np.maximum(found[inwards], np.minimum.accumulate(seen[inwards], -2), out=found[inwards])
    return np.asarray((_filtered(cv2.dilate, reach, np.ones((3, 3), np.uint8)) - low) / (high - low)).clip(
        0, 1
    )


def _filtered(operation: Any, maps: Array, kernel: Any) -> Array:
    """Apply one of OpenCV's filters to each map."""
    return np.reshape([operation(each, kernel) for each in maps.reshape(-1, GRID, GRID)], maps.shape)
