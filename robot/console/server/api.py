"""The HTTP API and the page's WebSocket, which relay requests to the loop's process."""

import asyncio
import base64
import itertools
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np
import zmq
import zmq.asyncio
from aiohttp import WSMsgType, web

from policyloop.robot.console.channel import (
    KEPT_TICKS,
    Answer,
    CommandRequest,
    Heartbeat,
    Launch,
    Request,
    StateRequest,
)
from policyloop.robot.console.commands import COMMANDS, Stop
from policyloop.robot.console.server.guard import Refusal
from policyloop.robot.errors import unknown_name
from policyloop.robot.processes import connect_private
from policyloop.robot.readings import colourise, depth_caption, depth_range

_PATIENCE_S = 10.0
_FRESH_S = 1 / 15
"""However many are watching, the loop is asked for its state no more often than this."""
_WIDEST = 640


class Relay:
    """The server's end of the channel to the loop. It keeps the newest state, ticks and images."""

    def __init__(self, endpoint: str) -> None:
        self.state: dict[str, Any] | None = None
        self.jpegs: dict[str, bytes] = {}
        self.scales: dict[str, str] = {}
        """What the colours of each depth picture stand for."""
        self.surprise: dict[str, str] = {}
        """The monitor's maps of `jpegs`."""
        self.images_ns = 0
        self._ticks: deque[dict[str, Any]] = deque(maxlen=KEPT_TICKS)
        self._pair = zmq.asyncio.Context().socket(zmq.PAIR)
        connect_private(self._pair, endpoint)
        self._ids = itertools.count()
        self._awaited: dict[int, asyncio.Future[tuple[Answer, list[bytes]]]] = {}
        self._fetch: asyncio.Task[None] | None = None
        self._fetched_s = 0.0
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

    async def command(self, client: str, name: str, fields: dict[str, Any]) -> Answer:
        return (await self._ask(CommandRequest(next(self._ids), client, time.monotonic(), name, fields)))[0]

    async def heartbeat(self, client: str, present: bool = True) -> None:
        with suppress(Refusal):  # A heartbeat that is lost only makes the arm hold.
            await self._send(Heartbeat(client, time.monotonic() if present else None))

    async def refresh(self, pictures: bool, patience_s: float) -> bool:
        """Wait for the next state. Returns False if the loop is too busy to answer in time."""
        self._wants_pictures |= pictures
        if self._fetch is None or self._fetch.done():
            self._fetch = asyncio.create_task(self._fetch_state())
        done, _ = await asyncio.wait([self._fetch], timeout=patience_s)
        return bool(done) and done.pop().exception() is None

    def ticks(self, since: int) -> list[dict[str, Any]]:
        return [tick for tick in self._ticks if tick["serial"] > since]

    async def _fetch_state(self) -> None:
        await asyncio.sleep(self._fetched_s + _FRESH_S - time.monotonic())
        images_ns = self.images_ns if self._wants_pictures else None
        self._fetched_s, self._wants_pictures = time.monotonic(), False
        since = self._ticks[-1]["serial"] if self._ticks else 0
        answer, pixels = await self._ask(StateRequest(next(self._ids), since, images_ns))
        self._ticks.extend(answer.ticks)
        if answer.image_shapes:
            self.jpegs, self.scales = await asyncio.to_thread(_encode, answer, pixels)
            self.surprise, self.images_ns = answer.surprise, answer.images_ns

    async def _ask(self, request: CommandRequest | StateRequest) -> tuple[Answer, list[bytes]]:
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


class Api:
    """The routes under /api that the loop answers."""

    def __init__(self, launch: Launch, relay: Relay) -> None:
        self._launch, self._relay = launch, relay

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/state", self._state),
            web.get("/api/cameras/{name:.+}", self._camera),
            web.get("/api/live", self._live, name="live"),
            web.post("/api/{name}", self._command),
        ]

    async def _command(self, request: web.Request) -> web.Response:
        name, client = request.match_info["name"], _client(request)
        if (kind := COMMANDS.get(name)) is None:
            raise Refusal(404, str(unknown_name("command", name, COMMANDS)))
        if kind is Stop:  # Whatever the body holds.
            self._set_stop()
            return web.json_response((await self._relay.command(client, name, {})).state)
        if kind.moves and not client:
            raise Refusal(400, "A motion lasts only while its sender is heard from. Name it in X-Client.")
        try:
            command = msgspec.json.decode(await request.read() or b"{}", type=kind)
            fields = msgspec.to_builtins(command)
            msgspec.msgpack.encode(fields)
        except (msgspec.DecodeError, ValueError, OverflowError) as error:
            raise Refusal(400, f"Cannot read the body: {error}.") from error
        answer = await self._relay.command(client, name, fields)
        if answer.refusal is not None:
            raise Refusal(409, answer.refusal)
        return web.json_response(answer.state)

    def _set_stop(self) -> None:
        """From here it takes effect however busy the loop is."""
        with suppress(OSError):  # The loop tries too, and stops even if that fails.
            Path(self._launch.stop_file).touch()

    async def _state(self, request: web.Request) -> web.Response:
        since = request.query.get("since")
        if since is not None and not (since.isascii() and since.isdigit() and len(since) < 19):
            raise Refusal(400, "since must be a tick's serial number, or 0.")
        await self._refresh(request, pictures=False)
        ticks = {} if since is None else {"ticks": self._relay.ticks(int(since))}
        return web.json_response((self._relay.state or {}) | ticks)

    async def _camera(self, request: web.Request) -> web.Response:
        for _ in range(2):  # The first may join a request that asked for no pictures.
            await self._refresh(request, pictures=True)
        if (name := request.match_info["name"]) not in self._relay.jpegs:
            raise Refusal(404, str(unknown_name("camera", name, self._relay.jpegs)))
        return web.Response(body=self._relay.jpegs[name], content_type="image/jpeg")

    async def _refresh(self, request: web.Request, pictures: bool) -> None:
        """The sender counts as present for as long as it waits."""
        interval_s = self._launch.heartbeat_s / 4
        for _ in range(round(_PATIENCE_S / interval_s) + 1):
            if _client(request) and request.transport is not None:
                await self._relay.heartbeat(_client(request))
            if await self._relay.refresh(pictures, interval_s):
                return
        raise Refusal(503, "The loop is busy.")

    async def _live(self, request: web.Request) -> web.WebSocketResponse:
        """Each message from the page is its heartbeat, and asks for one update.

        So a slow page gets fewer updates, and needs no timer, which a hidden tab would throttle.
        """
        socket, relay, client = web.WebSocketResponse(compress=False), self._relay, _client(request)
        await socket.prepare(request)
        since = images_ns = 0
        try:
            async for message in socket:
                if message.type is not WSMsgType.TEXT:
                    break
                if message.data == "stop":
                    self._set_stop()
                    continue
                await relay.heartbeat(client)
                pictures = message.data == "pictures"
                await relay.refresh(pictures, min(0.25, self._launch.heartbeat_s / 4))
                update = {"state": relay.state, "age_s": relay.age_s, "ticks": (ticks := relay.ticks(since))}
                since = ticks[-1]["serial"] if ticks else since
                if pictures and images_ns != relay.images_ns:
                    images_ns = relay.images_ns
                    update["pictures"] = {c: base64.b64encode(j).decode() for c, j in relay.jpegs.items()}
                    update["scales"], update["surprise"] = relay.scales, relay.surprise
                await socket.send_json(update)
        except ConnectionError:
            pass  # The page has gone, which is passed on below.
        finally:
            await relay.heartbeat(client, present=False)
        return socket


def _client(request: web.Request) -> str:
    return (
        ascii(name)[:100] if (name := request.headers.get("X-Client") or request.query.get("client")) else ""
    )


def _encode(answer: Answer, pixels: list[bytes]) -> tuple[dict[str, bytes], dict[str, str]]:
    jpegs, scales = {}, {}
    for (camera, shape), data in zip(answer.image_shapes.items(), pixels, strict=True):
        if camera in answer.depth_units:
            depth = np.frombuffer(data, np.float32).reshape(shape)
            span = depth_range([depth])
            rgb, scales[camera] = colourise(depth, span), depth_caption(span, answer.depth_units[camera])
        else:
            rgb = np.frombuffer(data, np.uint8).reshape(shape)
        image: Any = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
        if (scale := _WIDEST / shape[1]) < 1:
            image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        quality = 95 if shape[1] < _WIDEST / 2 else 80  # A small picture is enlarged, and its flaws with it.
        jpegs[camera] = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
    return jpegs, scales
