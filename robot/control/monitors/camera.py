"""Notices a camera that no longer shows the scene, although its frames keep coming."""

import numpy as np

from policyloop.robot.control.monitors.base import Scene
from policyloop.robot.control.monitors.rule import Response, Rule, ticks
from policyloop.robot.spec import Array, Image, RobotSpec, names, require_positive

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
