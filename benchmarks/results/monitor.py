"""Whether the monitor earns its policy calls."""

from pathlib import Path

from benchmarks.results import markdown
from benchmarks.results.bench import Bench, folder
from benchmarks.results.plots import Curve
from policyloop.robot.evaluation.results import Results

LONGEST = 32
SHOVE = "strategy=sync disturbance=shove max_ticks=110"
SETTINGS = {
    "`pick_place`, `shove`": ("pick_place", SHOVE),
    "`pick_place`, `shove`, 100 ms": ("pick_place", f"{SHOVE} latency_ms=100"),
    "`pick_place`, `mixed`": ("pick_place", SHOVE.replace("shove", "mixed")),
    "`conveyor`, `shove`": ("conveyor", SHOVE),
    "`push`, `shove`": ("push", SHOVE),
}
WATCHED = f"horizon={LONGEST} monitor=latent"
_BORROWER = f"{Path(__file__).with_name('borrowed_alarms.py').relative_to(Path.cwd())}:BorrowedAlarms"
_LENDER = folder("pick_place", f"{SHOVE} {WATCHED}") / "results.json"
_BORROWED = f"horizon={LONGEST} +monitor._target_={_BORROWER} +monitor.path={_LENDER}"
VARIANTS = {
    "monitor": WATCHED,
    "monitor, then horizon 8 for 20 ticks": f"{WATCHED} monitor.alert_ticks=20",
    "monitor with guidance": f"{WATCHED} monitor.guidance=1",
    "rolling median threshold": f"{WATCHED} monitor.threshold=rolling_median",
    "alarms borrowed from other episodes": _BORROWED,
}
FIXED_HORIZONS = (32, 24, 16, 8)
CALM = f"strategy=sync {WATCHED}"
UNWATCHED = f"strategy=sync horizon={LONGEST}"
WEBCAM = "monitor=latent noise=webcam noise.brightness=0.8"
WINDOWS = {"shove": 3, "creep": 15}
TASKS = ("pick_place", "conveyor", "push")


def start(bench: Bench) -> None:
    for task, keys in SETTINGS.values():
        bench.start(task, f"{keys} {WATCHED}")
    for task in TASKS:
        bench.start(task, CALM)
        bench.start(task, UNWATCHED)
    for disturbance in ("none", *WINDOWS):
        bench.start("pick_place", f"{WEBCAM} disturbance={disturbance}")
    for horizon in FIXED_HORIZONS:
        bench.start("pick_place", f"{SHOVE} horizon={horizon}")
    bench.result("pick_place", f"{SHOVE} {WATCHED}")  # The control borrows its alarms.
    for keys in VARIANTS.values():
        bench.start("pick_place", f"{SHOVE} {keys}")


def equal_cost(bench: Bench, task: str, keys: str, watched: Results) -> Results:
    """The longest fixed horizon that makes at least as many calls a tick as `watched`."""
    wanted = watched.summary.calls_per_100_ticks

    def fixed(horizon: int) -> Results:
        return bench.result(task, f"{keys} horizon={horizon}")

    # A call is made every horizon + delay ticks, and an episode's last chunk is about half used.
    mean_ticks = watched.summary.ticks / watched.summary.episodes
    horizon = max(1, min(LONGEST, round(1 / (wanted / 100 - 0.5 / mean_ticks))))
    while horizon > 1 and fixed(horizon).summary.calls_per_100_ticks < wanted:
        horizon -= 1
    while horizon < LONGEST and fixed(horizon + 1).summary.calls_per_100_ticks >= wanted:
        horizon += 1
    return fixed(horizon)


def comparison(bench: Bench) -> str:
    rows = []
    for name, (task, keys) in SETTINGS.items():
        watched = bench.result(task, f"{keys} {WATCHED}")
        fixed = equal_cost(bench, task, keys, watched)
        pairs = (
            f"{figure(watched)} / {figure(fixed)}" for figure in (markdown.calls, markdown.ticks_to_success)
        )
        successes = markdown.success(watched), markdown.success(fixed)
        rows.append(
            [
                name,
                fixed.setup.horizon,
                *successes,
                markdown.lead(watched, fixed),
                *pairs,
                markdown.lead(watched, fixed, 90),
            ]
        )
    header = [
        "Setting",
        "Fixed horizon",
        "Monitor, %",
        "Fixed, %",
        "Lead, points",
        "Calls",
        "Ticks to success",
        "Lead by tick 90",
    ]
    return markdown.table(header, rows)


def detection(bench: Bench) -> str:
    rows = []
    for task in TASKS:
        shoved, calm = (bench.result(task, keys).summary for keys in (f"{SHOVE} {WATCHED}", CALM))
        flagged = markdown.percent(shoved.disturbances_flagged, shoved.disturbances)
        # Until its first alarm, a watched episode is the unwatched one of the same seed.
        pairs = zip(*(bench.result(task, keys).episodes for keys in (CALM, UNWATCHED)), strict=True)
        needless = [bool(watched.alarm_ticks) for watched, alone in pairs if alone.success]
        alarmed = markdown.percent(calm.calm_successes_alarmed, calm.calm_successes)
        rows.append([f"`{task}`", flagged, markdown.percent(sum(needless), len(needless)), alarmed])
    header = [
        "Task",
        "Shoves flagged within 3 ticks, %",
        "False alarms, %",
        "Calm successes with an alarm, %",
    ]
    return markdown.table(header, rows)


def webcam(bench: Bench) -> str:
    calm = bench.result("pick_place", f"{WEBCAM} disturbance=none")
    alarmed = markdown.percent(calm.summary.calm_successes_alarmed, calm.summary.calm_successes)
    rows = [["`none`", markdown.success(calm), f"{alarmed} at any time"]]
    for disturbance, ticks in WINDOWS.items():
        run = bench.result("pick_place", f"{WEBCAM} disturbance={disturbance}")
        in_time = [delay is not None and delay <= ticks for delay in run.summary.ticks_to_alarm]
        flagged = f"{markdown.percent(sum(in_time), len(in_time))} within {ticks} ticks"
        rows.append([f"`{disturbance}`", markdown.success(run), flagged])
    return markdown.table(["`disturbance=`", "Success, %", "With an alarm, %"], rows)


def variants(bench: Bench) -> str:
    own, rows = bench.result("pick_place", f"{SHOVE} {WATCHED}"), []
    for name, keys in (VARIANTS | {"no monitor": f"horizon={LONGEST}"}).items():
        run = bench.result("pick_place", f"{SHOVE} {keys}")
        figures = (markdown.success(run), markdown.lead(run, own) if run is not own else "-")
        flagged = markdown.percent(run.summary.disturbances_flagged, run.summary.disturbances)
        rows.append(
            [name, *figures, markdown.ticks_to_success(run), markdown.calls(run), run.summary.alarms, flagged]
        )
    header = [
        "Scheme",
        "Success, %",
        "Against the monitor",
        "Ticks to success",
        "Calls",
        "Alarms",
        "Flagged, %",
    ]
    return markdown.table(header, rows)


def cost_curves(bench: Bench) -> list[Curve]:
    def point(keys: str) -> tuple[float, Results]:
        results = bench.result("pick_place", f"{SHOVE} {keys}")
        return results.summary.calls_per_100_ticks, results

    fixed = Curve("fixed horizon, 32 to 8", [point(f"horizon={horizon}") for horizon in FIXED_HORIZONS])
    return [fixed, *(Curve(name, [point(keys)]) for name, keys in VARIANTS.items())]
