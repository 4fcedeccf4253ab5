"""Serves until its standard input closes, which it does when the loop's process ends, by whatever cause."""

import asyncio
import os
import shutil
import socket
import sys

import msgspec
from aiohttp import web

from policyloop.robot.console.server.api import Api
from policyloop.robot.console.server.guard import Guard
from policyloop.robot.console.server.pages import page_routes
from policyloop.robot.console.server.relay import Relay
from policyloop.robot.console.server.results import Results
from policyloop.robot.console.wire import Launch

_LARGEST_BODY = 2**16


async def _serve(launch: Launch) -> None:
    relay, results = Relay(launch.endpoint), Results(launch)
    guard = Guard(launch.token)
    app = web.Application(middlewares=[guard.check], client_max_size=_LARGEST_BODY)
    app.on_response_prepare.append(guard.add_headers)
    app.add_routes([*results.routes(), *Api(launch, relay).routes(), *page_routes()])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.SockSite(runner, socket.socket(fileno=launch.listener)).start()

    def end() -> None:
        results.abandon()
        shutil.rmtree(launch.scratch, ignore_errors=True)
        os._exit(0)

    asyncio.get_running_loop().add_reader(sys.stdin, end)
    print("ready", flush=True)
    await relay.listen()


if __name__ == "__main__":
    asyncio.run(_serve(msgspec.json.decode(sys.stdin.buffer.readline(), type=Launch)))
