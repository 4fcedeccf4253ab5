"""The page's own files."""

from pathlib import Path

from aiohttp import web

from policyloop.robot.console.server.guard import Refusal
from policyloop.robot.evaluation import report

_OWN = Path(__file__).parents[1] / "static"


def page_routes() -> list[web.RouteDef]:
    shared = [report.plot_library(), *(report.STATIC / name for name in ("ui.css", "ui.js", "plot.js"))]
    assets = {path.name: path for path in (*shared, *_OWN.iterdir())}

    async def send(request: web.Request) -> web.StreamResponse:
        if (path := assets.get(request.match_info.get("name", "index.html"))) is None:
            raise Refusal(404, "There is no such file.")
        return web.FileResponse(path)

    return [web.get("/", send, name="page"), web.get("/static/{name}", send, name="asset")]
