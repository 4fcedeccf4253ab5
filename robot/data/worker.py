"""The writer: a process that encodes and stores what a `Recorder` sends it."""

import math
import os
import shutil
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np
import zmq

from policyloop.robot.data import recorder
from policyloop.robot.data.columns import frame_format, video_sources
from policyloop.robot.data.writer import Writer, claim
from policyloop.robot.errors import ConfigError
from policyloop.robot.priority import give_way
from policyloop.robot.processes import ParentProcess, bind_private

NICENESS = 5
"""A third of the loop's share of a busy core: it gives way to ticks, and is not starved by other programs."""
QUEUED_REQUESTS = 16
REPORT_EVERY_S = 0.25


class Parent:
    """The recorder, as its writer sees it. Raises ConnectionError once the recorder's process is gone."""

    def __init__(self) -> None:
        self._parent = ParentProcess()
        self._requests: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.PAIR)
        self._requests.set(zmq.RCVHWM, QUEUED_REQUESTS)
        self._decoder: msgspec.msgpack.Decoder[recorder.WriterRequest] = msgspec.msgpack.Decoder(
            recorder.WriterRequest
        )
        self._poller = zmq.Poller()
        self._poller.register(self._requests, zmq.POLLIN)
        self._poller.register(self._parent.connection.fileno(), zmq.POLLIN)

    def read_setup(self) -> recorder.Setup:
        setup = msgspec.json.decode(self._parent.receive(), type=recorder.Setup)
        if setup.version != recorder.VERSION:
            raise ConfigError("policyloop was replaced by another version while it ran. Start it again.")
        return setup

    def connect(self, folder: Path) -> None:
        """Listen in a private folder, which lasts only until the first request shows that it is connected."""
        folder.mkdir(0o700)
        try:
            self.report(recorder.Listening(bind_private(self._requests, folder)))
            self._wait()
        finally:
            shutil.rmtree(folder)
        self.report(recorder.Ready())

    def receive(self, timeout_s: float | None) -> tuple[recorder.WriterRequest | None, list[zmq.Frame]]:
        """The next request and its images, or no request after `timeout_s`."""
        if not self._wait(timeout_s):
            return None, []
        *images, header = self._requests.recv_multipart(copy=False)
        return self._decoder.decode(header.buffer), images

    def report(self, report: recorder.WriterReport) -> None:
        self._parent.send(msgspec.json.encode(report))

    def _wait(self, timeout_s: float | None = None) -> bool:
        ready = dict(self._poller.poll(None if timeout_s is None else round(timeout_s * 1000)))
        if ready and self._requests not in ready:
            raise ConnectionError
        return bool(ready)


class WriterLoop:
    """Carries out the recorder's requests, and saves a durable episode by the clock, also during a pause."""

    def __init__(self, parent: Parent, writer: Writer, setup: recorder.Setup) -> None:
        self._parent, self._writer, self._save_every_s = parent, writer, setup.save_every_s
        self._formats = [frame_format(source) for source in video_sources(setup.spec).values()]
        self._so_far: recorder.SoFar | None = None
        self._encoded = self._settled = 0
        self._reported = recorder.Progress()
        self._save_at = self._report_at = math.inf

    def run(self) -> None:
        """Until the recorder closes or dies. Either way, a durable episode keeps all of its ticks."""
        try:
            while self._handle(*self._parent.receive(self._timeout_s())):
                self._save_and_report()
        except ConnectionError:
            self._end_episode()
            raise
        self._end_episode()

    def _handle(self, request: recorder.WriterRequest | None, frames: list[zmq.Frame]) -> bool:
        match request:
            case recorder.Add(row, texts):
                # Frames before the last few are from a send that Ctrl-C cut short.
                pairs = zip(frames[len(frames) - len(self._formats) :], self._formats, strict=True)
                images = [np.frombuffer(each.buffer, kind).reshape(shape) for each, (kind, shape) in pairs]
                if self._so_far and self._save_every_s is not None:
                    self._save_at = min(self._save_at, time.monotonic() + self._save_every_s)
                self._writer.add(row, images, durable=self._so_far is not None, texts=texts)
                self._encoded += 1
            case recorder.SoFar():
                self._so_far = request
            case recorder.Commit(instruction, result):
                self._commit(instruction, result)
            case recorder.Discard():
                self._writer.discard()
                self._so_far = None
                self._settle()
        return not isinstance(request, recorder.Close)

    def _timeout_s(self) -> float | None:
        due = min(self._save_at, self._report_at)
        return None if due == math.inf else max(0.0, due - time.monotonic())

    def _save_and_report(self) -> None:
        now = time.monotonic()
        if self._so_far and now >= self._save_at:
            self._writer.save(self._so_far.instruction, self._with_ticks(self._so_far.result))
            self._settle()
        progress = recorder.Progress(self._encoded, self._settled)
        if self._save_every_s is None or progress == self._reported:
            return
        if now >= self._report_at or progress.settled != self._reported.settled:
            self._parent.report(progress)
            self._reported, self._report_at = progress, math.inf
        else:
            self._report_at = min(self._report_at, now + REPORT_EVERY_S)

    def _end_episode(self) -> None:
        if self._so_far and self._writer.ticks:
            self._commit(self._so_far.instruction, self._with_ticks(self._so_far.result))
        else:
            self._writer.discard()

    def _commit(self, instruction: str, result: str) -> None:
        self._writer.commit(instruction, result)
        self._so_far = None
        self._settle()
        self._parent.report(recorder.Stored([result]))

    def _settle(self) -> None:
        self._settled, self._save_at = self._encoded, math.inf

    def _with_ticks(self, result: str) -> str:
        """Only the writer knows how many ticks were kept."""
        return msgspec.json.encode(msgspec.json.decode(result) | {"ticks": self._writer.ticks}).decode()


def record(parent: Parent) -> None:
    setup = parent.read_setup()
    root, socket_folder = Path(os.fsdecode(setup.root)), Path(os.fsdecode(setup.socket_folder))
    with ExitStack() as stack:
        try:
            stack.enter_context(claim(root, setup.spec, resume=setup.resume))
            writer = Writer(
                root, setup.spec, setup.video_crf, lambda text: parent.report(recorder.Notice(text))
            )
        except OSError as error:
            raise ConfigError(f"Cannot record into {root}: {error}.") from error
        stack.callback(writer.abandon)
        parent.report(recorder.Stored(writer.results))
        parent.connect(socket_folder)
        give_way(NICENESS)
        WriterLoop(parent, writer, setup).run()
        writer.finish()


def main() -> None:
    parent = Parent()
    last: recorder.WriterReport
    try:
        record(parent)
        last = recorder.Closed()
    except ConnectionError:
        return
    except (ConfigError, OSError) as error:
        last = recorder.Failed(str(error), isinstance(error, ConfigError))
    except Exception:  # noqa: BLE001 - the recorder raises it
        last = recorder.Failed(traceback.format_exc(), is_bad_input=False)
    parent.report(last)


if __name__ == "__main__":
    main()
    os._exit(0)  # All is on disk, and unloading Arrow and FFmpeg would only keep the recorder waiting.
