"""Serves until the loop's process ends, by whatever cause."""

import asyncio
import shutil
import socket

import msgspec
from aiohttp import web

from policyloop.robot.console.server.api import Api
from policyloop.robot.console.server.guard import Guard
from policyloop.robot.console.server.pages import page_routes
from policyloop.robot.console.server.relay import Relay
from policyloop.robot.console.server.results import Results
from policyloop.robot.console.wire import Launch
from policyloop.robot.processes import ParentProcess

_LARGEST_BODY = 2**16


async def _serve(parent: ParentProcess) -> None:
    launch = msgspec.json.decode(parent.receive(), type=Launch)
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

    parent.watch(on_exit=end)
    parent.send(b"ready")
    await relay.listen()


if __name__ == "__main__":
    # ZeroMQ needs a selector loop, which is not the default on Windows.
    asyncio.SelectorEventLoop().run_until_complete(_serve(ParentProcess()))
