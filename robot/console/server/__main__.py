"""The web server's entry point. It serves until the loop's process ends, by whatever cause."""

import asyncio
import shutil
from pathlib import Path

import msgspec
from aiohttp import web

from policyloop.robot.console.channel import Launch, listen
from policyloop.robot.console.server.api import Api, Relay
from policyloop.robot.console.server.guard import Guard, Refusal
from policyloop.robot.console.server.results import Results
from policyloop.robot.evaluation import report
from policyloop.robot.processes import ParentProcess

_STATIC = Path(__file__).parents[1] / "static"
_LARGEST_BODY = 2**16


def _page_routes() -> list[web.RouteDef]:
    """The page's own files, and those that it shares with the report."""
    shared = [
        report.plot_library(),
        *(report.STATIC / name for name in ("ui.css", "ui.js", "plot.js", "surprise.js")),
    ]
    assets = {path.name: path for path in (*shared, *_STATIC.iterdir())}

    async def send(request: web.Request) -> web.StreamResponse:
        if (path := assets.get(request.match_info.get("name", "index.html"))) is None:
            raise Refusal(404, "There is no such file.")
        return web.FileResponse(path)

    return [web.get("/", send, name="page"), web.get("/static/{name}", send, name="asset")]


async def _serve(parent: ParentProcess) -> None:
    launch = msgspec.json.decode(parent.receive(), type=Launch)
    relay, results = Relay(launch.endpoint), Results(launch)
    guard = Guard(launch.token)
    app = web.Application(middlewares=[guard.check], client_max_size=_LARGEST_BODY)
    app.on_response_prepare.append(guard.add_headers)
    app.add_routes([*results.routes(), *Api(launch, relay).routes(), *_page_routes()])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener := listen(launch.port)).start()

    def end() -> None:
        results.abandon()
        shutil.rmtree(launch.scratch, ignore_errors=True)

    parent.watch(on_exit=end)
    parent.send(str(listener.getsockname()[1]).encode())
    await relay.listen()


if __name__ == "__main__":
    # ZeroMQ needs a selector loop, which is not the default on Windows.
    asyncio.SelectorEventLoop().run_until_complete(_serve(ParentProcess()))
