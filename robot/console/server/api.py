"""The HTTP API, and the socket over which the page watches."""

import base64
from contextlib import suppress
from pathlib import Path

import msgspec
from aiohttp import WSMsgType, web

from policyloop.robot.console.commands import COMMANDS, Stop
from policyloop.robot.console.server.guard import Refusal
from policyloop.robot.console.server.relay import Relay
from policyloop.robot.console.wire import Launch
from policyloop.robot.errors import unknown_name

_PATIENCE_S = 10.0


class Api:
    def __init__(self, launch: Launch, relay: Relay) -> None:
        self._launch, self._relay = launch, relay

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/state", self._state),
            web.get("/api/cameras/{name}", self._camera),
            web.get("/api/live", self._live, name="live"),
            web.post("/api/{name}", self._command),
        ]

    async def _command(self, request: web.Request) -> web.Response:
        name, client = request.match_info["name"], _client(request)
        if (kind := COMMANDS.get(name)) is None:
            raise Refusal(404, str(unknown_name("command", name, COMMANDS)))
        if kind is Stop:  # Whatever the body holds.
            self._set_stop()
            return web.json_response((await self._relay.order(client, name, {})).state)
        if kind.moves and not client:
            raise Refusal(400, "A motion lasts only while its sender is heard from. Name it in X-Client.")
        try:
            command = msgspec.json.decode(await request.read() or b"{}", type=kind)
            fields = msgspec.to_builtins(command)
            msgspec.msgpack.encode(fields)
        except (msgspec.DecodeError, ValueError, OverflowError) as error:
            raise Refusal(400, f"Cannot read the body: {error}.") from error
        answer = await self._relay.order(client, name, fields)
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
        for _ in range(2):  # The first may join a look that asked for no pictures.
            await self._refresh(request, pictures=True)
        if (name := request.match_info["name"]) not in self._relay.jpegs:
            raise Refusal(404, str(unknown_name("camera", name, self._relay.jpegs)))
        return web.Response(body=self._relay.jpegs[name], content_type="image/jpeg")

    async def _refresh(self, request: web.Request, pictures: bool) -> None:
        """The sender counts as present for as long as it waits."""
        interval_s = self._launch.heartbeat_s / 4
        for _ in range(round(_PATIENCE_S / interval_s) + 1):
            if _client(request) and request.transport is not None:
                await self._relay.hear(_client(request))
            if await self._relay.refresh(pictures, interval_s):
                return
        raise Refusal(503, "The loop is busy.")

    async def _live(self, request: web.Request) -> web.WebSocketResponse:
        """Each message from the page is its heartbeat, and asks for one update.

        So a slow page gets fewer updates, and needs no timer, which a hidden tab would throttle.
        """
        socket, relay, client = web.WebSocketResponse(compress=False), self._relay, _client(request)
        await socket.prepare(request)
        since = pictured_ns = 0
        try:
            async for message in socket:
                if message.type is not WSMsgType.TEXT:
                    break
                if message.data == "stop":
                    self._set_stop()
                    continue
                await relay.hear(client)
                pictures = message.data == "pictures"
                await relay.refresh(pictures, min(0.25, self._launch.heartbeat_s / 4))
                update = {"state": relay.state, "age_s": relay.age_s, "ticks": (ticks := relay.ticks(since))}
                since = ticks[-1]["serial"] if ticks else since
                if pictures and pictured_ns != relay.pictured_ns:
                    pictured_ns = relay.pictured_ns
                    update["pictures"] = {c: base64.b64encode(j).decode() for c, j in relay.jpegs.items()}
                await socket.send_json(update)
        except ConnectionError:
            pass  # The page has gone, which is passed on below.
        finally:
            await relay.hear(client, present=False)
        return socket


def _client(request: web.Request) -> str:
    return (
        ascii(name)[:100] if (name := request.headers.get("X-Client") or request.query.get("client")) else ""
    )
