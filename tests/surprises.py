"""A robot whose cameras show a moving spot, and a monitor whose map says where that spot is.

A console's process loads this file by its path, so it imports nothing from `tests`.
"""

import time
from pathlib import Path

import cv2
import numpy as np

from policyloop import Backend, Camera, Channel, Finding, Monitor, Observation, RobotSpec, Verdict

ROWS, COLUMNS = 4, 8
MASKED, FAINT = (3, 0), (3, 6)
GREY, SPOT = 110, 200
JOINTS = tuple(Channel(name, low=-2, high=2, max_speed=2) for name in "ab")
CAMERAS = (Camera("wide", 64, 160), Camera("tall/<b>", 128, 64))
NOTICE = "The <i>scene</i> has drifted."
CAUSE = "The <b>cup</b> fell."


def spot_at(tick):
    return tick // COLUMNS % 3, tick % COLUMNS


class SpotRobot(Backend):
    simulated = True
    spec = RobotSpec(name="spots", rate_hz=30, state=JOINTS, action=JOINTS, cameras=CAMERAS)

    def __init__(self):
        self.reset(0)

    def reset(self, seed):
        self._state, self._tick = np.zeros(2), 0

    def observe(self):
        cells = np.full((ROWS, COLUMNS, 3), GREY, np.uint8)
        cells[spot_at(self._tick)] = SPOT
        images = {c.name: cells.repeat(c.height // ROWS, 0).repeat(c.width // COLUMNS, 1) for c in CAMERAS}
        return Observation(self._state, images, time.monotonic_ns())

    def act(self, action):
        self._state, self._tick = np.array(action), self._tick + 1


class SpotMonitor(Monitor):
    """It has no map at the tick `blind_at`. It calls the operator once, if `notes/call` exists."""

    notice = NOTICE

    def __init__(self, blind_at=None, notes=None):
        self._blind_at, self._notes = blind_at, notes
        self._cells = {camera.name: np.zeros((ROWS, COLUMNS)) for camera in CAMERAS}

    def check(self, scene):
        if scene.tick == self._blind_at:
            return Finding()
        for camera, cells in self._cells.items():  # Its arrays are reused, as a quick monitor's may be.
            image = scene.observation.images[camera]
            cells[:] = np.where(image[:: len(image) // ROWS, :: image.shape[1] // COLUMNS, 0] > GREY, 1, 0.4)
            cells[MASKED], cells[FAINT] = np.nan, 0.99
        if self._notes and (call := Path(self._notes, "call")).exists():
            call.unlink()
            return Finding(Verdict.STOP, cause=CAUSE, surprise=self._cells, calls_operator=True)
        return Finding(surprise=self._cells)


class Learner(Monitor):
    """Writes each outcome that it is told to `notes/outcomes`."""

    def __init__(self, notes):
        self._path = Path(notes, "outcomes")

    def check(self, scene):
        return Finding()

    def end_episode(self, success):
        self.notice = f"The last outcome was {success}."
        with self._path.open("a") as outcomes:
            print(success, file=outcomes)


def seen(element):
    """The cells of each look, in a screenshot of the place where a picture is on the page."""
    shot = cv2.imdecode(np.frombuffer(element.screenshot(), np.uint8), cv2.IMREAD_COLOR_RGB).astype(int)
    looks = {}
    for row, column in np.ndindex(ROWS, COLUMNS):
        # The caption covers the upper left corner, so the lower half of each cell is looked at.
        top, bottom = (round((row + share) * shot.shape[0] / ROWS) for share in (0.7, 0.92))
        left, right = (round((column + share) * shot.shape[1] / COLUMNS) for share in (0.15, 0.85))
        if look := _look(shot[top:bottom, left:right]):
            looks.setdefault(look, []).append((row, column))
    return looks


def _look(pixels):
    red, green, blue = np.median(pixels, (0, 1))
    if red > green + 80:
        return "alarm on the spot" if green > 0.55 * (GREY + SPOT) / 2 else "alarm off the spot"
    if red > blue + 25:
        return "faint"
    if green < GREY - 30:
        return "hatched" if pixels.max() > GREY else "dark"
    return "spot" if green > GREY + 40 else None


def overlaid(spot):
    return {"alarm on the spot": [spot], "hatched": [MASKED], "faint": [FAINT]}
