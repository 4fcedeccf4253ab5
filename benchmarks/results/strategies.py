"""Every strategy under latency, and how near `auto` comes to the best of them."""

from collections.abc import Iterator

from benchmarks.results import markdown, plots, subjects
from benchmarks.results.bench import Bench, Subject, shipped
from benchmarks.train_metaworld import TASKS
from policyloop.robot.evaluation.results import Results

FOR_ANY_POLICY = {name: f"strategy={name}" for name in ("sync", "naive", "async", "ensemble")}
FOR_INCREMENTS = FOR_ANY_POLICY | {name: f"strategy={name}" for name in ("rtc", "prefix", "stream")}
FOR_POSITIONS = FOR_INCREMENTS | {"future_state": "strategy=future_state"}
FULL_FADE = {"async, full fade": "strategy=async strategy.adaptive=false"}
HARD_MASK = {"rtc, zeros mask": "strategy=rtc strategy.mask=zeros"}
CORRECTED = {"async + corrector": "strategy=async corrector=residual"}
OURS = ("pick_place", "push", "conveyor")
CURVE_TASK = "peg-insert-side-v3"
_OTHER_SEED = 110_000


def at(latency_ms: int, cells: dict[str, str]) -> dict[str, str]:
    return {name: f"{keys} latency_ms={latency_ms}" for name, keys in cells.items()}


def go1(bench: Bench) -> dict[str, str]:
    return {"go1": _against_latency(bench, subjects.go1(), FOR_ANY_POLICY | FULL_FADE, (0, 20, 40, 60, 80))}


def metaworld(bench: Bench) -> dict[str, str]:
    columns = {
        f"`{task}`, {group}": bench.results(subjects.metaworld(task), at(100, FOR_INCREMENTS))
        for task, group in TASKS.items()
    }
    leads = [
        ["best over worst", *(_spread(runs) for runs in columns.values())],
        ["naive over sync", *(markdown.lead(runs["naive"], runs["sync"]) for runs in columns.values())],
    ]
    return {"metaworld": _successes(columns, leads)}


def metaworld_latency(bench: Bench) -> dict[str, str]:
    subject = subjects.metaworld(CURVE_TASK)
    cells = {name: FOR_INCREMENTS[name] for name in ("sync", "naive", "async", "rtc", "stream")}
    return {"metaworld_latency": _against_latency(bench, subject, cells, (100, 300))}


def conveyor(bench: Bench) -> dict[str, str]:
    cells = FOR_POSITIONS | HARD_MASK | CORRECTED
    return {"conveyor": _against_latency(bench, shipped("conveyor"), cells, (100, 300))}


def auto(bench: Bench) -> dict[str, str]:
    rows = []
    for subject, latency_ms, cells in _settings():
        # The rule for deltas was settled after a look at the usual seeds.
        setting = f"latency_ms={latency_ms}" + f" seed={_OTHER_SEED}" * (subject.name in TASKS)
        chosen = bench.result(subject, f"strategy=auto {setting}")
        naive = bench.result(subject, f"{cells['naive']} latency_ms={latency_ms}")
        against = ["-", "-"]
        if chosen.summary.success_rate < 1:
            runs = bench.results(subject, at(latency_ms, cells))
            name = max(set(runs) - {chosen.setup.strategy}, key=lambda n: (runs[n].summary.successes, n))
            best = bench.result(subject, f"{cells[name]} {setting}")
            against = [f"{name}, {100 * best.summary.success_rate:.1f}", markdown.lead(chosen, best)]
        joins = chosen.summary.join_second_difference / naive.summary.join_second_difference
        figure = f"{chosen.setup.strategy}, {markdown.success(chosen)}"
        rows.append([f"`{subject.name}`, {latency_ms} ms", figure, *against, f"{joins:.2f}"])
    header = ["Setting", "`auto`, %", "Best other, %", "Difference, points", "Joins, as a share of naive's"]
    return {"auto": markdown.table(header, rows)}


def _settings() -> Iterator[tuple[Subject, int, dict[str, str]]]:
    yield from ((subjects.go1(), latency_ms, FOR_ANY_POLICY) for latency_ms in (20, 40))
    yield from ((subjects.metaworld(task), 100, FOR_INCREMENTS) for task in TASKS)
    yield from ((shipped(task), latency_ms, FOR_POSITIONS) for task in OURS for latency_ms in (100, 300))


def _against_latency(bench: Bench, subject: Subject, cells: dict[str, str], latencies_ms: tuple) -> str:
    """The table. Its plot is named after the subject."""
    columns = {latency_ms: bench.results(subject, at(latency_ms, cells)) for latency_ms in latencies_ms}
    curves = [plots.Curve(name, [(ms, runs[name]) for ms, runs in columns.items()]) for name in cells]
    plots.draw(f"latency_{subject.name}", subject.name, curves, "Latency, ms", latencies_ms[-1] / 150)
    return _successes({f"{latency_ms} ms": runs for latency_ms, runs in columns.items()})


def _successes(columns: dict[str, dict[str, Results]], last_rows: list[list[str]] | None = None) -> str:
    names = next(iter(columns.values()))
    rows = [[name, *(markdown.success(runs[name]) for runs in columns.values())] for name in names]
    return markdown.table(["Success, %", *columns], rows + (last_rows or []))


def _spread(runs: dict[str, Results]) -> str:
    worst, *_, best = sorted(runs.values(), key=lambda run: run.summary.successes)
    return markdown.lead(best, worst)
