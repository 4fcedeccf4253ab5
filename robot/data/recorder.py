"""Record episodes as a LeRobot v3.0 dataset, without disturbing the control loop."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, Self

import msgspec
import numpy as np

from robot.data import messages
from robot.data.columns import RowFormat
from robot.data.process import WriterProcess
from robot.errors import ConfigError, RecordingFault
from robot.spec import Camera, Image, RobotSpec
from robot.step import Step

REALTIME_BACKLOG_BYTES = 1024 * 2**20
PATIENT_BACKLOG_BYTES = 32 * 2**20
_TICK_OVERHEAD_BYTES = 4096
_MAX_CRF = 51


class Recorder:
    """Hands ticks to a writer process, which encodes them and commits each episode durably.

    With `realtime`, only `flush` and `close` ever wait, and a writer too far behind is a fault. Without it,
    calls wait for the writer to catch up. `video_crf` is H.264's quality, from 1 (best) to 51; by default
    it is chosen by frame size. When the writer fails, the next call raises `RecordingFault` with the cause.
    """

    def __init__(
        self,
        root: Path,
        spec: RobotSpec,
        *,
        resume: bool = False,
        realtime: bool = False,
        video_crf: int | None = None,
    ) -> None:
        require_recordable(spec, video_crf)
        self._cameras, self._format, self._realtime = spec.cameras, RowFormat(spec), realtime
        tick_bytes = _TICK_OVERHEAD_BYTES + sum(camera.height * camera.width * 3 for camera in spec.cameras)
        backlog = max(4, (REALTIME_BACKLOG_BYTES if realtime else PATIENT_BACKLOG_BYTES) // tick_bytes)
        setup = messages.Setup(spec, resume, video_crf)
        self._writer = WriterProcess(Path(root).expanduser().resolve(), setup, backlog)
        self._commits = len(self.stored)
        self._instruction: str | None = None
        self._ticks = 0
        self._fault: RecordingFault | None = None
        self._is_closed = False

    @property
    def stored(self) -> list[dict[str, Any]]:
        """The result of each episode known to be on disk, in order, those from before a resume included."""
        return self._writer.stored

    def begin(self, instruction: str) -> None:
        """Start an episode. The one before must have been committed or discarded."""
        self.poll()
        if self._instruction is not None:
            raise RuntimeError("Commit or discard the open episode before beginning another.")
        self._instruction, self._ticks = instruction, 0

    def add(self, step: Step) -> None:
        """Add a tick to the open episode. Its images are read here, on the caller's thread."""
        self._require_episode()
        images = [self._image(step, camera) for camera in self._cameras]
        self._send(messages.Add(self._format.pack(step)), images)
        self._ticks += 1

    def commit(self, result: dict[str, Any]) -> None:
        """End the open episode, which needs at least one tick. `result` joins `stored` once it is on disk."""
        instruction = self._require_episode()
        if not self._ticks:
            raise RuntimeError("An episode without ticks cannot be stored. Discard it.")
        self._send(messages.Commit(instruction, msgspec.json.encode(result, enc_hook=_plain).decode()))
        self._instruction = None
        self._commits += 1

    def discard(self) -> None:
        """Drop the open episode, if there is one."""
        self.poll()
        self._instruction = None
        self._send(messages.Discard())

    def poll(self) -> None:
        """Bring `stored` up to date without waiting."""
        if self._is_closed:
            raise RuntimeError("The recorder is closed.")
        self._writer.poll()
        if self._fault:
            raise self._fault

    def flush(self) -> None:
        """Wait until every committed episode is in `stored`."""
        self._writer.wait_until(lambda: len(self.stored) >= self._commits)

    def close(self) -> None:
        """Drop an open episode, wait for the committed ones, and write exact quantiles.

        It raises a writer's failure only if no earlier call did. Calling it again does nothing.
        """
        if self._is_closed:
            return
        self._is_closed = True
        try:
            if not self._writer.failure:
                self._writer.finish()
        finally:
            self._writer.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_episode(self) -> str:
        self.poll()
        if self._instruction is None:
            raise RuntimeError("No episode is open. Call begin first.")
        return self._instruction

    def _send(self, order: messages.Order, images: Sequence[Image] = ()) -> None:
        if not self._realtime:
            self._writer.send(order, images)
        elif not self._writer.try_send(order, images):
            self.poll()
            self._give_up(
                "The recorder's backlog is full: encoding or the disk cannot keep up with the loop. "
                "Use fewer or smaller cameras, a lower rate or a faster disk."
            )

    def _image(self, step: Step, camera: Camera) -> Image:
        try:
            return recordable_image(step, camera)
        except RecordingFault as fault:
            self._give_up(str(fault))

    def _give_up(self, message: str) -> NoReturn:
        """A tick is lost, so this episode must not be committed. `close` still saves the earlier ones."""
        self._fault = RecordingFault(message)
        raise self._fault


def recordable_image(step: Step, camera: Camera) -> Image:
    image, shape = step.observation.images.get(camera.name), (camera.height, camera.width, 3)
    if image is None or image.shape != shape or image.dtype != np.uint8:
        found = "no image" if image is None else f"{image.dtype} {image.shape}"
        raise RecordingFault(f"Camera '{camera.name}' gave {found}, and the dataset holds uint8 {shape}.")
    return np.ascontiguousarray(image)


def require_recordable(spec: RobotSpec, video_crf: int | None = None) -> None:
    if spec.rate_hz != round(spec.rate_hz):
        raise ConfigError(
            f"A LeRobot dataset needs a whole number of frames a second, and '{spec.name}' runs at "
            f"{spec.rate_hz} Hz. Choose a rate such as {max(1, round(spec.rate_hz))} Hz, or record=false."
        )
    for camera in spec.cameras:
        if "/" in camera.name:
            raise ConfigError(
                f"A LeRobot dataset cannot hold a camera with '/' in its name: '{camera.name}'."
            )
    if video_crf is not None and (type(video_crf) is not int or not 1 <= video_crf <= _MAX_CRF):
        raise ConfigError(f"video_crf must be a whole number from 1 (best) to {_MAX_CRF}, not {video_crf!r}.")


def _plain(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"A result must be made of JSON values, not {type(value).__name__}.")
