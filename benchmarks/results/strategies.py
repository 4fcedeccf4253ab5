"""Every strategy under latency."""

from benchmarks.results import markdown
from benchmarks.results.bench import Bench
from benchmarks.results.plots import Curve
from policyloop.robot.evaluation.results import Results

RELEASE = "@0.1.0"
LATENCIES_MS = (0, 100, 200, 300)
STRATEGIES = {
    name: f"strategy={name}"
    for name in ("sync", "naive", "async", "ensemble", "rtc", "prefix", "future_state", "stream")
}
CORRECTED = {"async + corrector": "strategy=async corrector=residual"}
VARIANTS = {
    "prefix + corrector": "strategy=prefix corrector=residual",
    "sync, horizon 16": "strategy=sync horizon=16",
    "naive, horizon 16": "strategy=naive horizon=16",
    "rtc, linear mask": "strategy=rtc strategy.mask=linear",
    "rtc, ones mask": "strategy=rtc strategy.mask=ones",
    "rtc, zeros mask": "strategy=rtc strategy.mask=zeros",
    "rtc, full Jacobian": "strategy=rtc strategy.jacobian=full",
}
SPLIT = {
    "stream, 33 ms calls and 167 ms images": "strategy=stream strategy.image_latency_ms=166 latency_ms=33"
}


def _at(latency_ms: int, cells: dict[str, str]) -> dict[str, str]:
    return {name: f"{keys} latency_ms={latency_ms}" for name, keys in cells.items()}


CALM = {"auto, no latency": "strategy=auto latency_ms=0"}
DETAILS = {
    "pick_place": CALM | _at(300, {"auto": "strategy=auto"} | STRATEGIES),
    "conveyor": _at(200, STRATEGIES | CORRECTED | VARIANTS) | SPLIT,
    "push": CALM | _at(300, STRATEGIES),
}
LONG_BELT = {
    name: f"{DETAILS['conveyor'][name]} task.reach=0.2" for name in ("sync", "naive", "prefix", *CORRECTED)
}
SWEEP = {latency_ms: _at(latency_ms, STRATEGIES | CORRECTED) for latency_ms in LATENCIES_MS}


def start(bench: Bench) -> None:
    for task, cells in [
        *DETAILS.items(),
        ("conveyor", LONG_BELT),
        *(("conveyor", cells) for cells in SWEEP.values()),
    ]:
        for keys in cells.values():
            bench.start(task + RELEASE, keys)


def details(bench: Bench, task: str) -> str:
    header = ["Strategy", "Success, %", "Ticks to success", "Calls", "Stalled, %", "Second difference, rad"]
    return markdown.table(
        header,
        [[name, *_figures(bench.result(task + RELEASE, keys))] for name, keys in DETAILS[task].items()],
    )


def _figures(results: Results) -> list[str]:
    stalled = f"{100 * results.summary.stalled_ticks / results.summary.ticks:.3g}"
    return [
        markdown.success(results),
        markdown.ticks_to_success(results),
        markdown.calls(results),
        stalled,
        markdown.jerk(results),
    ]


def long_belt(bench: Bench) -> str:
    return ", ".join(
        f"{name} {markdown.success(bench.result('conveyor' + RELEASE, keys))}"
        for name, keys in LONG_BELT.items()
    )


def conveyor_leads(bench: Bench) -> str:
    """Of the best strategy with and without the corrector, over each baseline at its better horizon."""
    runs = {
        name: bench.result("conveyor" + RELEASE, keys)
        for name, keys in DETAILS["conveyor"].items()
        if name not in SPLIT
    }

    def best(names: list[str]) -> str:
        return max(names, key=lambda name: runs[name].summary.successes)

    plain = [name for name in runs if "corrector" not in name]
    baselines = [best([name for name in plain if name.startswith(kind)]) for kind in ("sync", "naive")]
    leaders = [best([name for name in plain if not name.startswith(("sync", "naive"))]), *CORRECTED]
    rows = [[name, *(markdown.lead(runs[name], runs[base]) for base in baselines)] for name in leaders]
    return markdown.table(["Lead in points of", *(f"over {name}" for name in baselines)], rows)


def sweep(bench: Bench) -> list[Curve]:
    return [
        Curve(
            name,
            [
                (latency_ms, bench.result("conveyor" + RELEASE, cells[name]))
                for latency_ms, cells in SWEEP.items()
            ],
        )
        for name in STRATEGIES | CORRECTED
    ]


def sweep_table(curves: list[Curve]) -> str:
    rows = [[curve.name, *(markdown.success(results) for _, results in curve.points)] for curve in curves]
    return markdown.table(["Success, %", *(f"{latency_ms} ms" for latency_ms in LATENCIES_MS)], rows)
