"""The runs under the runs folder, and their reports.

A report is always written anew, outside the run, so that no page which came with a run is ever served.
"""

import asyncio
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from aiohttp import web

from policyloop.robot.console.channel import Launch
from policyloop.robot.console.server.guard import Refusal, is_secret
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import RESULTS, StoredRun
from policyloop.robot.evaluation.results import unaided_score
from policyloop.robot.evaluation.sweep import SWEEP
from policyloop.robot.evaluation.trial import TRIAL
from policyloop.robot.processes import ChildProcess

_DEPTH = 4
_KINDS = {RESULTS: "run", SWEEP: "sweep", TRIAL: "trial"}


class _Wanted(msgspec.Struct, forbid_unknown_fields=True):
    run: str | Annotated[list[str], msgspec.Meta(min_length=1)]


class _Card(msgspec.Struct):
    comparison: Any = None


class Results:
    def __init__(self, launch: Launch) -> None:
        self._runs, self._reports = Path(launch.runs), Path(launch.scratch).resolve() / "reports"
        self._key = secrets.token_urlsafe(24)
        self._one_at_a_time = asyncio.Lock()
        self._writer: ChildProcess | None = None

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/runs", self._list),
            web.post("/api/report", self._report),
            # It mirrors the file system, since a report finds its videos by relative paths.
            web.get("/files/{key}/{path:.*}", self._file, name="report"),
        ]

    def abandon(self) -> None:
        if self._writer is not None:
            self._writer.process.kill()

    async def _list(self, _: web.Request) -> web.Response:
        runs = await asyncio.to_thread(lambda: [self._describe(*found) for found in self._find(self._runs)])
        return web.json_response(
            {"folder": str(self._runs), "runs": sorted(runs, key=lambda r: -r["changed"])}
        )

    async def _report(self, request: web.Request) -> web.Response:
        try:
            wanted = msgspec.json.decode(await request.read(), type=_Wanted).run
        except (msgspec.DecodeError, ValueError) as error:
            raise Refusal(400, f"Cannot read the body: {error}.") from error
        names = [wanted] if isinstance(wanted, str) else dict.fromkeys(wanted)
        folders = [await asyncio.to_thread(self._locate, name) for name in names]
        out = self._reports / hashlib.sha256(b"\0".join(map(os.fsencode, folders))).hexdigest()[:16]
        async with self._one_at_a_time:
            await asyncio.to_thread(self._write_report, out, folders)
        return web.json_response(
            {"url": f"/files/{self._key}/{quote(os.fsencode(out.as_posix().lstrip('/')))}/index.html"}
        )

    def _write_report(self, out: Path, folders: list[Path]) -> None:
        self._writer = writer = ChildProcess("policyloop.robot.console.server.reporter", out, *folders)
        try:
            refusal = writer.receive()
        except EOFError:
            raise Refusal(409, "The report failed. The terminal has the cause.") from None
        finally:
            writer.stop(grace_s=1.0)
        if refusal:
            raise Refusal(409, refusal.decode(errors="replace"))

    async def _file(self, request: web.Request) -> web.StreamResponse:
        if is_secret(request.match_info["key"], self._key):
            with suppress(OSError, ValueError, RuntimeError):  # Such as a name too long, or a loop of links.
                path = Path("/", request.match_info["path"]).resolve()  # On Windows it begins with its drive.
                is_video = path.suffix == ".mp4" and path.is_relative_to(self._runs)
                if (is_video or path.is_relative_to(self._reports)) and path.is_file():
                    return web.FileResponse(path)
        raise Refusal(404, "There is no such file.")

    def _find(self, folder: Path, depth: int = 0) -> Iterator[tuple[Path, str]]:
        """Links are not followed. A trial's two runs are not listed, since that would unblind it."""
        with suppress(OSError):  # What cannot be listed holds nothing to show.
            entries = {entry.name: entry for entry in os.scandir(folder) if not entry.is_symlink()}
            kind = next((kind for name, kind in _KINDS.items() if name in entries), None)
            if kind is not None:
                yield folder, kind
            if kind in (None, "sweep") and depth < _DEPTH:
                for child in (entry for entry in entries.values() if entry.is_dir()):
                    yield from self._find(Path(child), depth + 1)

    def _describe(self, folder: Path, kind: str) -> dict[str, Any]:
        row = {
            "name": folder.relative_to(self._runs).as_posix(),
            "kind": kind,
            "changed": folder.stat().st_mtime,
        }
        try:
            if kind == "trial":
                card = msgspec.json.decode((folder / TRIAL).read_bytes(), type=_Card)
                return row | {"blind": card.comparison is None}
            if kind == "run":
                results = StoredRun(folder).results
                summary, setup = results.summary, results.setup
                figures = {key: getattr(summary, key) for key in ("episodes", "aided_successes")}
                figures["successes"], figures["ci95"] = unaided_score(summary)
                return row | figures | {"policy": setup.policy, "strategy": setup.strategy}
        except (ConfigError, OSError, msgspec.DecodeError) as error:
            return row | {"problem": str(error)}
        return row

    def _locate(self, name: str) -> Path:
        folder = {f.relative_to(self._runs).as_posix(): f for f, _ in self._find(self._runs)}.get(name)
        if folder is None:
            raise Refusal(404, "There is no such run. GET /api/runs lists them.")
        for parent, folders, files in os.walk(folder):
            for path in (Path(parent, child) for child in (*folders, *files)):
                if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(folder):
                    raise Refusal(409, f"{path} leads out of the run. Use `policyloop report` for it.")
        return folder
