"""The writer: a process whose arguments are ROOT and MEETING_PLACE."""

import math
import os
import shutil
import sys
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np
import zmq

from policyloop.robot.data import messages
from policyloop.robot.data.folder import claim
from policyloop.robot.data.writer import Writer
from policyloop.robot.errors import ConfigError
from policyloop.robot.priority import give_way
from policyloop.robot.processes import ParentProcess, bind_private

NICENESS = 5
"""A third of the loop's share of a busy core: it gives way to ticks, and is not starved by other programs."""
QUEUED_ORDERS = 16
REPORT_EVERY_S = 0.25


class Parent:
    """The recorder, as its writer sees it. Raises ConnectionError once the recorder's process is gone."""

    def __init__(self) -> None:
        self._parent = ParentProcess()
        self._orders: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.PAIR)
        self._orders.set(zmq.RCVHWM, QUEUED_ORDERS)
        self._decoder: msgspec.msgpack.Decoder[messages.Order] = msgspec.msgpack.Decoder(messages.Order)
        self._poller = zmq.Poller()
        self._poller.register(self._orders, zmq.POLLIN)
        self._poller.register(self._parent.connection.fileno(), zmq.POLLIN)

    def read_setup(self) -> messages.Setup:
        setup = msgspec.json.decode(self._parent.receive(), type=messages.Setup)
        if setup.version != messages.VERSION:
            raise ConfigError("policyloop was replaced by another version while it ran. Start it again.")
        return setup

    def connect(self, folder: Path) -> None:
        """Meet in a private folder, which lasts only until the first order shows that we have met."""
        folder.mkdir(0o700)
        try:
            self.report(messages.Listening(bind_private(self._orders, folder)))
            self._wait()
        finally:
            shutil.rmtree(folder)
        self.report(messages.Ready())

    def receive(self, timeout_s: float | None) -> tuple[messages.Order | None, list[zmq.Frame]]:
        """The next order and its images, or no order after `timeout_s`."""
        if not self._wait(timeout_s):
            return None, []
        *images, header = self._orders.recv_multipart(copy=False)
        return self._decoder.decode(header.buffer), images

    def report(self, report: messages.Report) -> None:
        self._parent.send(msgspec.json.encode(report))

    def _wait(self, timeout_s: float | None = None) -> bool:
        ready = dict(self._poller.poll(None if timeout_s is None else round(timeout_s * 1000)))
        if ready and self._orders not in ready:
            raise ConnectionError
        return bool(ready)


class Recording:
    """Carries out the recorder's orders, and saves a durable episode by the clock, also during a pause."""

    def __init__(self, parent: Parent, writer: Writer, setup: messages.Setup) -> None:
        self._parent, self._writer, self._save_every_s = parent, writer, setup.save_every_s
        self._shapes = [(camera.height, camera.width, 3) for camera in setup.spec.cameras]
        self._so_far: messages.SoFar | None = None
        self._encoded = self._settled = 0
        self._reported = messages.Progress()
        self._save_at = self._report_at = math.inf

    def run(self) -> None:
        """Until the recorder closes or dies. Either way, a durable episode keeps all of its ticks."""
        try:
            while self._obey(*self._parent.receive(self._timeout_s())):
                self._keep_time()
        except ConnectionError:
            self._end_episode()
            raise
        self._end_episode()

    def _obey(self, order: messages.Order | None, frames: list[zmq.Frame]) -> bool:
        match order:
            case messages.Add(row):
                # Frames before the last few are from a send that Ctrl-C cut short.
                pairs = zip(frames[len(frames) - len(self._shapes) :], self._shapes, strict=True)
                images = [np.frombuffer(frame.buffer, np.uint8).reshape(shape) for frame, shape in pairs]
                if self._so_far and self._save_every_s is not None:
                    self._save_at = min(self._save_at, time.monotonic() + self._save_every_s)
                self._writer.add(row, images, durable=self._so_far is not None)
                self._encoded += 1
            case messages.SoFar():
                self._so_far = order
            case messages.Commit(instruction, result):
                self._commit(instruction, result)
            case messages.Discard():
                self._writer.discard()
                self._so_far = None
                self._settle()
        return not isinstance(order, messages.Close)

    def _timeout_s(self) -> float | None:
        due = min(self._save_at, self._report_at)
        return None if due == math.inf else max(0.0, due - time.monotonic())

    def _keep_time(self) -> None:
        now = time.monotonic()
        if self._so_far and now >= self._save_at:
            self._writer.save(self._so_far.instruction, self._with_ticks(self._so_far.result))
            self._settle()
        progress = messages.Progress(self._encoded, self._settled)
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
        self._parent.report(messages.Stored([result]))

    def _settle(self) -> None:
        self._settled, self._save_at = self._encoded, math.inf

    def _with_ticks(self, result: str) -> str:
        """Only the writer knows how many ticks were kept."""
        return msgspec.json.encode(msgspec.json.decode(result) | {"ticks": self._writer.ticks}).decode()


def record(parent: Parent, root: Path, meeting_place: Path) -> None:
    setup = parent.read_setup()
    with ExitStack() as stack:
        try:
            stack.enter_context(claim(root, setup.spec, resume=setup.resume))
            writer = Writer(root, setup.spec, setup.video_crf)
        except OSError as error:
            raise ConfigError(f"Cannot record into {root}: {error}.") from error
        stack.callback(writer.abandon)
        parent.report(messages.Stored(writer.results))
        parent.connect(meeting_place)
        give_way(NICENESS)
        Recording(parent, writer, setup).run()
        writer.finish()


def main() -> None:
    parent = Parent()
    last: messages.Report
    try:
        record(parent, Path(sys.argv[1]), Path(sys.argv[2]))
        last = messages.Closed()
    except ConnectionError:
        return
    except (ConfigError, OSError) as error:
        last = messages.Failed(str(error), isinstance(error, ConfigError))
    except Exception:  # noqa: BLE001 - the recorder raises it
        last = messages.Failed(traceback.format_exc(), is_bad_input=False)
    parent.report(last)


if __name__ == "__main__":
    main()
    os._exit(0)  # All is on disk, and unloading Arrow and FFmpeg would only keep the recorder waiting.
