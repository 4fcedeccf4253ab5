"""The writer: `python -m robot.data.worker ROOT MEETING_PLACE`. Its input is a socket to the recorder."""

import os
import shutil
import socket
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
import numpy as np
import zmq

from robot.data import messages
from robot.data.folder import claim
from robot.data.writer import Writer
from robot.errors import ConfigError
from robot.priority import give_way
from robot.spec import RobotSpec

NICENESS = 5
"""A third of the loop's share of a busy core: it gives way to ticks, and is not starved by other programs."""
QUEUED_ORDERS = 16


class Parent:
    """The recorder, as its writer sees it. Raises ConnectionError once the recorder's process is gone."""

    def __init__(self) -> None:
        self._line = socket.socket(fileno=sys.stdin.fileno())
        self._orders: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.PAIR)
        self._orders.set(zmq.RCVHWM, QUEUED_ORDERS)
        self._poller = zmq.Poller()
        self._poller.register(self._orders, zmq.POLLIN)
        self._poller.register(self._line.fileno(), zmq.POLLIN)

    def read_setup(self) -> messages.Setup:
        if not (line := self._line.makefile("rb").readline()):
            raise ConnectionError
        setup = msgspec.json.decode(line, type=messages.Setup)
        if setup.version != messages.VERSION:
            raise ConfigError("policyloop was replaced by another version while it ran. Start it again.")
        return setup

    def connect(self, folder: Path) -> None:
        """Meet in a private folder, which lasts only until the first order shows that we have met."""
        folder.mkdir(0o700)
        try:
            self._orders.bind(address := f"ipc://{folder}/orders")
            self.report(messages.Listening(address))
            self._wait()
        finally:
            shutil.rmtree(folder)
        self.report(messages.Ready())

    def orders(self) -> Iterator[tuple[messages.Order, list[zmq.Frame]]]:
        decoder: msgspec.msgpack.Decoder[messages.Order] = msgspec.msgpack.Decoder(messages.Order)
        while True:
            self._wait()
            *images, header = self._orders.recv_multipart(copy=False)
            yield decoder.decode(header.buffer), images

    def report(self, report: messages.Report) -> None:
        self._line.sendall(msgspec.json.encode(report) + b"\n")

    def _wait(self) -> None:
        if self._orders not in dict(self._poller.poll()):
            raise ConnectionError


def obey(parent: Parent, writer: Writer, spec: RobotSpec) -> None:
    shapes = [(camera.height, camera.width, 3) for camera in spec.cameras]
    for order, frames in parent.orders():
        match order:
            case messages.Add(row):
                # Frames before the last few are from a send that Ctrl-C cut short.
                pairs = zip(frames[len(frames) - len(shapes) :], shapes, strict=True)
                writer.add(
                    row, [np.frombuffer(frame.buffer, np.uint8).reshape(shape) for frame, shape in pairs]
                )
            case messages.Commit(instruction, result):
                writer.commit(instruction, result)
                parent.report(messages.Stored([result]))
            case messages.Discard():
                writer.discard()
            case messages.Close():
                return


def record(parent: Parent, root: Path, meeting_place: Path) -> None:
    setup = parent.read_setup()
    with ExitStack() as stack:
        try:
            stack.enter_context(claim(root, setup.spec, resume=setup.resume))
            writer = Writer(root, setup.spec, setup.video_crf)
        except OSError as error:
            raise ConfigError(f"Cannot record into {root}: {error}.") from error
        stack.callback(writer.discard)
        parent.report(messages.Stored(writer.results))
        parent.connect(meeting_place)
        give_way(NICENESS)
        obey(parent, writer, setup.spec)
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
    with suppress(ConnectionError):
        parent.report(last)


if __name__ == "__main__":
    main()
    os._exit(0)  # All is on disk, and unloading Arrow and FFmpeg would only keep the recorder waiting.
