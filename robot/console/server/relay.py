"""The loop, as the server sees it."""

import asyncio
import itertools
import time
from collections import deque
from contextlib import suppress
from typing import Any

import cv2
import msgspec
import numpy as np
import zmq
import zmq.asyncio

from policyloop.robot.console.server.guard import Refusal
from policyloop.robot.console.wire import KEPT_TICKS, Answer, Look, Order, Presence, Request
from policyloop.robot.processes import connect_private

_FRESH_S = 1 / 15
"""However many are watching, the loop is asked for a look no more often than this."""
_WIDEST = 640


class Relay:
    def __init__(self, endpoint: str) -> None:
        self.state: dict[str, Any] | None = None
        self.jpegs: dict[str, bytes] = {}
        self.pictured_ns = 0
        self._ticks: deque[dict[str, Any]] = deque(maxlen=KEPT_TICKS)
        self._pair = zmq.asyncio.Context().socket(zmq.PAIR)
        connect_private(self._pair, endpoint)
        self._ids = itertools.count()
        self._awaited: dict[int, asyncio.Future[tuple[Answer, list[bytes]]]] = {}
        self._look: asyncio.Task[None] | None = None
        self._looked_s = 0.0
        self._answered_s = time.monotonic()
        self._wants_pictures = False

    @property
    def age_s(self) -> float:
        """How long ago the loop gave `state`."""
        return time.monotonic() - self._answered_s

    async def listen(self) -> None:
        while True:
            head, *pixels = await self._pair.recv_multipart()
            answer = msgspec.msgpack.decode(head, type=Answer)
            if answer.state is not None:
                self.state, self._answered_s = answer.state, time.monotonic()
            if (future := self._awaited.pop(answer.id, None)) is not None and not future.done():
                future.set_result((answer, pixels))

    async def order(self, client: str, name: str, fields: dict[str, Any]) -> Answer:
        return (await self._ask(Order(next(self._ids), client, time.monotonic(), name, fields)))[0]

    async def hear(self, client: str, present: bool = True) -> None:
        with suppress(Refusal):  # A heartbeat that is lost only makes the arm hold.
            await self._send(Presence(client, time.monotonic() if present else None))

    async def refresh(self, pictures: bool, patience_s: float) -> bool:
        """Join the next look. Returns False if the loop is too busy to answer in time."""
        self._wants_pictures |= pictures
        if self._look is None or self._look.done():
            self._look = asyncio.create_task(self._take_look())
        done, _ = await asyncio.wait([self._look], timeout=patience_s)
        return bool(done) and done.pop().exception() is None

    def ticks(self, since: int) -> list[dict[str, Any]]:
        return [tick for tick in self._ticks if tick["serial"] > since]

    async def _take_look(self) -> None:
        await asyncio.sleep(self._looked_s + _FRESH_S - time.monotonic())
        pictured_ns = self.pictured_ns if self._wants_pictures else None
        self._looked_s, self._wants_pictures = time.monotonic(), False
        since = self._ticks[-1]["serial"] if self._ticks else 0
        answer, pixels = await self._ask(Look(next(self._ids), since, pictured_ns))
        self._ticks.extend(answer.ticks)
        if answer.pictures:
            self.jpegs = await asyncio.to_thread(_encode, answer.pictures, pixels)
            self.pictured_ns = answer.pictured_ns

    async def _ask(self, request: Order | Look) -> tuple[Answer, list[bytes]]:
        future: asyncio.Future[tuple[Answer, list[bytes]]] = asyncio.Future()
        self._awaited[request.id] = future
        try:
            await self._send(request)
            return await future
        finally:
            self._awaited.pop(request.id, None)

    async def _send(self, request: Request) -> None:
        try:
            await self._pair.send(msgspec.msgpack.encode(request), zmq.NOBLOCK)
        except zmq.Again:
            raise Refusal(503, "The loop is busy, and has too many requests waiting.") from None


def _encode(shapes: dict[str, tuple[int, ...]], pixels: list[bytes]) -> dict[str, bytes]:
    jpegs = {}
    for (camera, shape), data in zip(shapes.items(), pixels, strict=True):
        image: Any = cv2.cvtColor(np.frombuffer(data, np.uint8).reshape(shape), cv2.COLOR_RGB2BGR)
        if (scale := _WIDEST / shape[1]) < 1:
            image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        quality = 95 if shape[1] < _WIDEST / 2 else 80  # A small picture is enlarged, and its flaws with it.
        jpegs[camera] = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
    return jpegs
