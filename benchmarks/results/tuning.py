"""What `tune` finds with a quarter of a full grid's episodes."""

from benchmarks.results import markdown, subjects
from benchmarks.results.bench import EPISODES, RUNS, Bench, Subject, afresh, shipped
from benchmarks.results.strategies import FOR_ANY_POLICY, FOR_POSITIONS, FULL_FADE, HARD_MASK
from policyloop import Tuning
from policyloop.robot.files import read_json

_DEFAULT_HORIZON = 8


def go1(bench: Bench) -> dict[str, str]:
    return {"tune_go1": _row(bench, subjects.go1(), 40, FOR_ANY_POLICY | FULL_FADE, (2, 4, 8, 12))}


def conveyor(bench: Bench) -> dict[str, str]:
    return {"tune_conveyor": _row(bench, shipped("conveyor"), 100, FOR_POSITIONS | HARD_MASK, (4, 8, 16))}


def _row(bench: Bench, subject: Subject, latency_ms: int, cells: dict[str, str], horizons: tuple) -> str:
    latency = f"latency_ms={latency_ms}"

    def keys(name: str, horizon: int) -> str:
        # Without the key, it is a cell that another table has already.
        is_default = horizon == _DEFAULT_HORIZON and name not in ("ensemble", "stream")
        return f"{cells[name]} {latency}" + f" horizon={horizon}" * (not is_default)

    possible = [(name, h) for name in cells for h in horizons if name != "stream" or h <= _DEFAULT_HORIZON]
    grid = bench.results(subject, {f"{name}, {h}": keys(name, h) for name, h in possible})
    best, out = max(grid, key=lambda name: grid[name].summary.successes), RUNS / subject.name / "tune"
    if not (out / "tune.json").exists():
        afresh(
            "tune",
            out,
            *subject.keys,
            *bench.policy(subject),
            latency,
            f"episodes={len(grid) * EPISODES // 4}",
        )
    tuning = read_json(out / "tune.json", Tuning)
    found = " ".join(f"{key}={value}" for key, value in tuning.best.values.items())
    chosen = bench.result(subject, f"{found} {latency}")
    row = [
        f"`{subject.name}`, {latency_ms} ms",
        f"{tuning.episodes} / {len(grid) * EPISODES}",
        f"`{found}`" + " (the default)" * (tuning.best == tuning.default),
        markdown.success(chosen),
        f"{best}: {100 * grid[best].summary.success_rate:.1f}",
        markdown.lead(chosen, grid[best]),
    ]
    return f"| {' | '.join(row)} |"
