"""The report's folder: the page, its data as scripts, and the episode list as CSV."""

import json
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import CONFIG, RESULTS, StoredRun, read_config
from policyloop.robot.evaluation.report.assets import STATIC, plot_library
from policyloop.robot.evaluation.report.content import Content, Run, describe_run, verdicts
from policyloop.robot.evaluation.report.evidence import Evidence
from policyloop.robot.evaluation.report.recording import read_recording
from policyloop.robot.evaluation.report.sources import find_sources, readable
from policyloop.robot.evaluation.report.trace import Trace
from policyloop.robot.evaluation.spreadsheet import as_csv

PAGE = "index.html"
_SIGNATURE = b'<meta name="generator" content="policyloop report'
_CSV_FIELDS = ("seed", "stop_reason", "cause", "instruction", "milestone", "ticks", "policy_calls")
_CSV_TICKS = ("stalled_ticks", "clipped_ticks", "intervention_ticks")


def write_report(runs: Sequence[Path], out: Path | None = None) -> Path:
    """Write the report on runs, sweeps, trials or folders of those, and return the path of its page.

    It goes to the folder `out`, by default `report` in the first of `runs`, and replaces an earlier report.
    Videos stay in their datasets, and the page refers to them by relative paths.
    """
    if not runs:
        raise ConfigError("Name a run, as in: policyloop report runs/mine")
    folders = [path.parent if path.name == RESULTS else path for path in map(Path.expanduser, runs)]
    library, out = plot_library(), (out or folders[0] / "report").resolve()
    try:
        sources = find_sources(folders)
        _prepare(out, library)
        described = [
            _write_run(number, name, run, out)
            for number, (name, run) in enumerate(zip(sources.names, sources.runs, strict=True))
        ]
        content = Content(
            title=", ".join(dict.fromkeys(readable(folder.resolve().name) for folder in folders)),
            written=time.strftime("%Y-%m-%d %H:%M"),
            runs=described,
            sweeps=sources.sweeps,
            verdicts=verdicts(sources),
            left_out=sources.left_out,
        )
        _write_script(out / "content.js", "report.content", content)
        (out / "episodes.csv").write_bytes(as_csv(_table(described)).encode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"Cannot write the report: {error}. If need be, choose another out=.") from error
    return out / PAGE


def _prepare(out: Path, library: Path) -> None:
    if out.exists() and any(out.iterdir()):
        if not (out / PAGE).is_file() or _SIGNATURE not in (out / PAGE).read_bytes():
            raise ConfigError(f"{out} holds something other than a report. Choose another out=.")
        # Should writing be cut short, no list is better than one that points to other episodes' traces.
        for stale in (out / "content.js", *out.glob("traces/*-*.js")):
            stale.unlink(missing_ok=True)
    out.mkdir(parents=True, exist_ok=True)
    for path in (STATIC / PAGE, library, *STATIC.glob("*.js"), *STATIC.glob("*.css")):
        shutil.copyfile(path, out / path.name)
    (out / "traces").mkdir(exist_ok=True)


def _write_run(number: int, name: str, run: StoredRun, out: Path) -> Run:
    def keep(episode: int, trace: Trace) -> None:
        _write_script(out / f"traces/{number}-{episode}.js", f'report.traces["{number}-{episode}"]', trace)

    config = read_config(run.root) if (run.root / CONFIG).is_file() else {}
    return describe_run(name, Evidence(run.results, config, read_recording(run, out, keep)))


def _write_script(path: Path, variable: str, value: object) -> None:
    """A page on disk may load scripts, but not JSON. ASCII reads the same whatever a server says of it."""
    path.write_text(f"{variable} = JSON.parse({json.dumps(msgspec.json.encode(value).decode())});\n")


def _table(runs: Sequence[Run]) -> list[dict[str, str]]:
    return [
        {"run": run.name, "episode": "" if row.number is None else str(row.number), "outcome": row.outcome}
        | {name: str(getattr(row.result, name)) for name in (*_CSV_FIELDS, *_CSV_TICKS)}
        | {
            "alarms": str(len(row.result.alarm_ticks)),
            "disturbances": str(len(row.result.disturbance_ticks)),
            "flags": " ".join(row.flags or ()),
        }
        for run in runs
        for row in run.rows
    ]
