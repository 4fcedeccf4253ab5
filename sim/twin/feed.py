"""The twin's end of `policyloop.robot.transport.feed`: it draws the cameras and judges the task."""

import logging
import math
import time
from collections.abc import Sequence

import msgspec
import zmq

from policyloop.robot.spec import Camera
from policyloop.robot.transport.feed import VERSION, Ask, Picture, Report, decode
from policyloop.sim.gl import open_context
from policyloop.sim.rendering import Renderer
from policyloop.sim.tasks import Task
from policyloop.sim.twin.bus import Bus
from policyloop.sim.world import RATE_HZ

_log = logging.getLogger("policyloop.robot.twin")


class Feed:
    """Draws only while someone watches, and from a copy of the state, so that the bus need not wait."""

    def __init__(
        self, router: zmq.Socket[bytes], bus: Bus, task: Task, cameras: Sequence[Camera], attended: bool
    ) -> None:
        self._attended = attended
        self.cameras = tuple(cameras)
        self.frozen: set[str] = set()
        self._router, self._bus, self._task = router, bus, task
        if cameras:
            open_context().free()  # Fail now if there is no OpenGL.
            self._renderer = Renderer(bus.world.model, cameras[0].width, cameras[0].height)
        self._tokens: dict[bytes, int] = {}
        self._pictures: dict[str, Picture] = {}
        self._success: bool | None = None
        self._due_s = 0.0

    def serve(self) -> None:
        """Take one request, or send the next report."""
        wait_s = self._due_s - time.monotonic() if self._tokens else 0.1
        if self._router.poll(max(0, math.ceil(1000 * wait_s))):
            client, *_, message = self._router.recv_multipart()
            self._take(client, message)
        elif self._tokens:
            self._due_s = max(self._due_s + 1 / RATE_HZ, time.monotonic() + 0.5 / RATE_HZ)
            self._publish(self._report())

    def close(self) -> None:
        """Call it from the thread that serves, which owns the OpenGL context."""
        if self.cameras:
            self._renderer.close()

    def _take(self, client: bytes, message: bytes) -> None:
        try:
            ask = decode(message, Ask)
        except msgspec.DecodeError as error:
            _log.warning("The feed ignored a request: %s.", error)
            return
        if ask.seed is not None:
            with self._bus.now():
                self._bus.world.lay_out(ask.seed)
            self._success = None
        self._tokens[client] = ask.token
        self._due_s = 0.0

    def _report(self) -> Report:
        world = self._bus.world
        with self._bus.now():
            state, now_ns = world.save(), world.now_ns
            # It lasts until the next reset, since a client may skip reports.
            if self._success is None and not self._attended:
                self._success = world.outcome()
        for camera in self.cameras:
            if camera.name not in self.frozen or camera.name not in self._pictures:
                image = self._renderer.draw(state, camera.name)
                self._pictures[camera.name] = Picture(camera, now_ns, image.tobytes())
        pictures = tuple(self._pictures.values())
        return Report(
            VERSION,
            0,
            self._task.instruction,
            self._task.max_ticks,
            now_ns,
            self._success,
            pictures,
            self._attended,
        )

    def _publish(self, report: Report) -> None:
        for client, token in list(self._tokens.items()):
            message = msgspec.msgpack.encode(msgspec.structs.replace(report, token=token))
            try:
                self._router.send_multipart([client, message], zmq.NOBLOCK)
            except zmq.ZMQError as error:
                if error.errno == zmq.EHOSTUNREACH:
                    del self._tokens[client]
                elif error.errno != zmq.EAGAIN:  # A client that is suspended misses this report.
                    raise
