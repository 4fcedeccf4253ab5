"""Record episodes as a LeRobot v3.0 dataset, without disturbing the control loop.

The work is done by a writer process, `worker.py`. Requests go to it over ZeroMQ, whose own thread moves
images without the GIL. Reports come back over the child's connection, whose end also tells either side
that the other has died.
"""

import json
import logging
import math
import os
import secrets
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import gettempdir
from typing import Any, NoReturn, Self

import msgspec
import numpy as np
import zmq
from msgspec import Struct
from msgspec.structs import replace

from policyloop.robot.data.columns import (
    ExtrasFormat,
    RowFormat,
    Texts,
    frame_format,
    video_frame,
    video_sources,
)
from policyloop.robot.data.surprise import as_texts
from policyloop.robot.errors import ConfigError, RecordingFault
from policyloop.robot.processes import ChildProcess, connect_private
from policyloop.robot.spec import Array, RobotSpec
from policyloop.robot.step import Step

VERSION = 6
"""Of the messages between a recorder and its writer."""

SAVE_EVERY_S = 3.0
MAX_UNSAVED_S = 9.0
"""A crash may cost a durable episode 10 s. The rest is for the ticks that the caller has not added yet."""
WARN_BEHIND_S, WARN_EVERY_S = 2.5, 60.0
_SO_FAR_EVERY_S = 0.5
_ADVICE = "Use fewer or smaller cameras, a lower rate or a faster disk."
REALTIME_BACKLOG_BYTES = 1024 * 2**20
PATIENT_BACKLOG_BYTES = 32 * 2**20
_TICK_OVERHEAD_BYTES = 4096
_MAX_CRF = 51

PATIENCE_S = 300.0
"""A writer that shows no progress for this long is taken to hang."""

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

log = logging.getLogger(__name__)


class Setup(Struct):
    """The first message to the writer."""

    spec: RobotSpec
    resume: bool
    video_crf: int | None
    save_every_s: float | None = None
    """None unless the recording is in real time. Then the writer also reports its `Progress`."""
    root: bytes = b""
    socket_folder: bytes = b""
    """Both paths are in the file system's encoding."""
    version: int = VERSION


class Add(Struct, tag=True):
    """Comes after one ZeroMQ frame for each camera and each depth sensor."""

    row: bytes
    texts: Texts


class SoFar(Struct, tag=True):
    """Makes the episode durable if it comes before its first tick. The latest is stored with each save."""

    instruction: str
    result: str


class Commit(Struct, tag=True):
    instruction: str
    result: str


class Discard(Struct, tag=True):
    pass


class Close(Struct, tag=True):
    pass


WriterRequest = Add | SoFar | Commit | Discard | Close


class Listening(Struct, tag=True):
    address: str


class Ready(Struct, tag=True):
    """The first request has arrived, and the socket's file is gone."""


class Stored(Struct, tag=True):
    results: list[str]


class Notice(Struct, tag=True):
    """Something that the dataset cannot hold."""

    message: str


class Progress(Struct, tag=True):
    """Counts of ticks since the writer started."""

    encoded: int = 0
    settled: int = 0
    """Those that are on disk, or were discarded."""


class Closed(Struct, tag=True):
    pass


class Failed(Struct, tag=True):
    message: str
    is_bad_input: bool


WriterReport = Listening | Ready | Stored | Notice | Progress | Closed | Failed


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
        self._format, self._extras, self._realtime = RowFormat(spec), ExtrasFormat(), realtime
        self._sources = list(video_sources(spec).values())
        frame_bytes = sum(np.dtype(frame_format(source)).itemsize for source in self._sources)
        tick_bytes = _TICK_OVERHEAD_BYTES + self._format.dtype.itemsize + frame_bytes
        backlog = max(4, (REALTIME_BACKLOG_BYTES if realtime else PATIENT_BACKLOG_BYTES) // tick_bytes)
        setup = Setup(spec, resume, video_crf, SAVE_EVERY_S if realtime else None)
        self._writer = WriterProcess(Path(root).expanduser().resolve(), setup, backlog)
        self._commits = len(self.stored)
        self._instruction: str | None = None
        self._opening: str | None = None
        self._follows_steps = False
        self._so_far: Callable[[], dict[str, Any]] | None = None
        self._so_far_at = 0.0
        self._lag = _Lag(backlog)
        self._ticks = 0
        self._fault: RecordingFault | None = None
        self._is_closed = False

    @property
    def stored(self) -> list[dict[str, Any]]:
        """The result of each episode known to be on disk, in order, those from before a resume included."""
        return self._writer.stored

    def begin(
        self, instruction: str, *, so_far: Callable[[], dict[str, Any]] | None = None, relabel: bool = True
    ) -> None:
        """Start an episode. The one before must have been committed or discarded.

        `instruction` is the task of the frames until `Step.instruction` changes, and from then on each has
        its step's. If it is empty, or without `relabel`, it is only for steps that have no instruction.

        With `so_far`, which needs `realtime`, the episode is durable: it is saved as it goes, and kept unless
        it is discarded. A crash loses at most its last 10 s. `add` and `close` call `so_far` for the result
        to store if there is no `commit`, and "ticks" in that result is set to the number that were kept.
        """
        self.poll()
        if self._instruction is not None:
            raise RuntimeError("Commit or discard the open episode before beginning another.")
        if so_far is not None:
            if not self._realtime:
                raise ValueError("so_far needs a Recorder with realtime=True.")
            self._send(SoFar(instruction, _to_json(so_far())))
        self._instruction, self._so_far, self._ticks = instruction, so_far, 0
        self._follows_steps = not (relabel and instruction)

    def add(self, step: Step) -> None:
        """Add a tick to the open episode. Its images and sensors are read here, on the caller's thread."""
        instruction = self._require_episode()
        try:
            row, frames = self._format.pack(step), [video_frame(step, source) for source in self._sources]
        except RecordingFault as fault:
            self._give_up(str(fault))
        texts = Texts(self._task(step), self._extras.pack(step.extras), as_texts(step.surprise))
        self._send(Add(row, texts), frames)
        self._ticks += 1
        if not self._realtime:
            return
        now = time.monotonic()
        self._lag.add(now, self._writer.progress)
        if self._so_far is None:
            return
        if (unsaved_s := self._lag.unsaved_s(self._ticks)) > MAX_UNSAVED_S:
            self._give_up(
                f"The last {unsaved_s:.0f} s are not on disk yet: encoding or the disk cannot keep up with "
                f"the loop. The episode ends here, and is kept once the writer has caught up. {_ADVICE}"
            )
        if now >= self._so_far_at:
            self._so_far_at = now + _SO_FAR_EVERY_S
            self._send(SoFar(instruction, _to_json(self._so_far())))

    def commit(self, result: dict[str, Any]) -> None:
        """End the open episode, which needs at least one tick. `result` joins `stored` once it is on disk."""
        instruction = self._require_episode()
        if not self._ticks:
            raise RuntimeError("An episode without ticks cannot be stored. Discard it.")
        self._send(Commit(instruction, _to_json(result)))
        self._instruction = None
        self._commits += 1

    def discard(self) -> None:
        """Drop the open episode, if there is one, with whatever was saved of it."""
        self._instruction = None
        self.poll()
        self._send(Discard())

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
        """Drop an open episode unless it is durable, wait for all others, and write exact quantiles.

        It raises a writer's failure only if no earlier call did. Calling it again does nothing.
        """
        if self._is_closed:
            return
        self._is_closed = True
        try:
            if not self._writer.failure:
                if self._instruction is not None and self._so_far is not None:
                    self._writer.send(SoFar(self._instruction, _to_json(self._so_far())))
                else:
                    self._writer.send(Discard())  # A full backlog may have refused an earlier one.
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

    def _send(self, request: WriterRequest, images: Sequence[Array] = ()) -> None:
        if not self._realtime:
            self._writer.send(request, images)
        elif not self._writer.try_send(request, images):
            self.poll()
            self._give_up(f"The recorder's backlog is full: encoding or the disk cannot keep up. {_ADVICE}")

    def _task(self, step: Step) -> str | None:
        """None while the instruction that `begin` was given applies."""
        if not self._ticks:
            self._opening = step.instruction
        self._follows_steps |= step.instruction != self._opening
        return step.instruction if self._follows_steps else None

    def _give_up(self, message: str) -> NoReturn:
        """This episode cannot go on. `close` still stores the earlier ones, and this one if it is durable."""
        self._fault = RecordingFault(message)
        raise self._fault


class _Lag:
    """How far the writer is behind the caller, in real seconds. It warns when encoding falls behind."""

    def __init__(self, backlog: int) -> None:
        self._backlog, self._added = backlog, 0
        self._unencoded: deque[float] = deque()
        self._unsaved: deque[float] = deque()
        self._warned_at = -math.inf

    def add(self, now: float, progress: Progress) -> None:
        self._added += 1
        for times, done in ((self._unencoded, progress.encoded), (self._unsaved, progress.settled)):
            times.append(now)
            while len(times) > max(1, self._added - done):
                times.popleft()
        behind_s, waiting = now - self._unencoded[0], len(self._unencoded)
        is_behind = behind_s > WARN_BEHIND_S or waiting > self._backlog / 2
        if is_behind and now - self._warned_at >= WARN_EVERY_S:
            self._warned_at = now
            log.warning(
                f"Recording is {behind_s:.1f} s ({waiting} ticks) behind, and the run will stop if encoding "
                f"or the disk cannot catch up. {_ADVICE}"
            )

    def unsaved_s(self, ticks: int) -> float:
        """The time from the oldest of the last `ticks` ticks that is not on disk to the newest."""
        return self._unsaved[-1] - self._unsaved[-min(ticks, len(self._unsaved))]


def require_recordable(spec: RobotSpec, video_crf: int | None = None) -> None:
    if spec.rate_hz != round(spec.rate_hz):
        raise ConfigError(
            f"A LeRobot dataset needs a whole number of frames a second, and '{spec.name}' runs at "
            f"{spec.rate_hz} Hz. Choose a rate such as {max(1, round(spec.rate_hz))} Hz, or record=false."
        )
    RowFormat(spec)  # It refuses names that would share a key, and shapes that LeRobot cannot hold.
    if video_crf is not None and (type(video_crf) is not int or not 1 <= video_crf <= _MAX_CRF):
        raise ConfigError(f"video_crf must be a whole number from 1 (best) to {_MAX_CRF}, not {video_crf!r}.")


def _to_json(result: dict[str, Any]) -> str:
    return msgspec.json.encode(result, enc_hook=_plain).decode()


def _plain(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"A result must be made of JSON values, not {type(value).__name__}.")


_early_writer: ContextVar[Iterator[ChildProcess]] = ContextVar("early_writer")


@contextmanager
def writer_started_early() -> Iterator[None]:
    """Start a writer for the first `Recorder` within the block, so that it imports while the rest loads."""
    token = _early_writer.set(unused := iter([_start_writer()]))
    try:
        yield
    finally:
        _early_writer.reset(token)
        for child in unused:
            child.stop()


def _start_writer() -> ChildProcess:
    return ChildProcess("policyloop.robot.data.worker", env=os.environ | _ONE_THREAD)


class WriterProcess:
    """The recorder's handle on its writer. Once that has failed, every call but `stop` raises `failure`."""

    def __init__(self, root: Path, setup: Setup, backlog: int) -> None:
        self.stored: list[dict[str, Any]] = []
        self.failure: RecordingFault | None = None
        self.progress = Progress()
        self._root = root
        self._is_ready = self._is_closed = False
        self._context = zmq.Context()
        self._requests: zmq.Socket[bytes] = self._context.socket(zmq.PAIR)
        self._requests.sndhwm, self._requests.linger, self._requests.reconnect_ivl = backlog, 0, -1
        # The writer makes this folder and removes it. It is named here, in case the writer is killed between.
        short_enough = "/tmp" if os.name == "posix" and len(os.fsencode(gettempdir())) >= 64 else gettempdir()
        self._socket_folder = Path(short_enough, f"policyloop-{secrets.token_hex(8)}")
        setup = replace(setup, root=os.fsencode(root), socket_folder=os.fsencode(self._socket_folder))
        self.child = next(_early_writer.get(iter(())), None) or _start_writer()
        try:
            self.child.send(msgspec.json.encode(setup))
            self.wait_until(lambda: self._is_ready)
        except BaseException:
            self.stop()
            raise

    def try_send(self, request: WriterRequest, images: Sequence[Array] = ()) -> bool:
        """Queue a request, or return False if the backlog is full. Large images are not copied."""
        # The request goes last, so the next one is still understood if Ctrl-C cuts this send short.
        parts: list[Any] = [*(image.data for image in images), msgspec.msgpack.encode(request)]
        try:
            self._requests.send_multipart(parts, zmq.NOBLOCK, copy=False)
        except zmq.Again:
            return False
        return True

    def send(self, request: WriterRequest, images: Sequence[Array] = ()) -> None:
        """Queue a request, waiting for room."""
        self.wait_until(lambda: self.try_send(request, images), zmq.POLLOUT)

    def poll(self) -> None:
        """Take in the writer's reports without waiting."""
        while not self.failure and not self._is_closed:
            try:
                self._handle(msgspec.json.decode(self.child.receive(0), type=WriterReport))
            except TimeoutError:
                break
            except EOFError:
                self._fail(f"the writer process {_describe_exit(self.child.process.wait())}")
        if self.failure:
            raise self.failure

    def wait_until(self, is_done: Callable[[], bool], socket_event: int = 0) -> None:
        poller = zmq.Poller()
        poller.register(self.child.connection.fileno(), zmq.POLLIN)
        poller.register(self._requests, socket_event)
        self.poll()
        while not is_done():
            if not poller.poll(round(PATIENCE_S * 1000)):
                self.child.process.kill()
                self._fail(f"the writer process made no progress for {PATIENCE_S:g} s")
            self.poll()

    def finish(self) -> None:
        """Wait until the writer has carried out every request and released the folder."""
        self.send(Close())
        self.wait_until(lambda: self._is_closed)

    def stop(self) -> None:
        """Hang up, which ends the writer. Killing a slow one is safe: no instant leaves a broken dataset."""
        self._context.destroy(linger=0)
        self.child.stop(1.0 if self._is_ready else 0)
        shutil.rmtree(self._socket_folder, ignore_errors=True)

    def _handle(self, report: WriterReport) -> None:
        match report:
            case Listening(address):
                connect_private(self._requests, address)
                self.try_send(Discard())
            case Ready():
                self._is_ready = True
            case Stored(results):
                self.stored.extend(map(json.loads, results))
            case Notice(message):
                log.warning(message)
            case Progress():
                self.progress = report
            case Closed():
                self._is_closed = True
            case Failed(message, is_bad_input=True) if not self._is_ready:
                raise ConfigError(message)
            case Failed(message):
                self._fail(message)

    def _fail(self, cause: str) -> None:
        self.failure = RecordingFault(
            f"Recording into {self._root} failed: {cause.rstrip('.')}. "
            "What was stored before is safe, and resume=true continues after it."
        )


def _describe_exit(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
