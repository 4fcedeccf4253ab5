"""Whether the monitor earns its policy calls."""

from benchmarks.results import markdown, plots, subjects
from benchmarks.results.bench import Bench, Subject, folder, shipped
from benchmarks.results.strategies import CURVE_TASK, OURS
from benchmarks.train_metaworld import fit_monitor
from policyloop.robot.evaluation.results import Results

PICK_PLACE = shipped("pick_place")
SHOVE = "strategy=sync disturbance=shove max_ticks=110"
SETTINGS = {
    "`pick_place`": (PICK_PLACE, SHOVE),
    "`conveyor`": (shipped("conveyor"), SHOVE),
    "`push`": (shipped("push"), SHOVE),
}
WATCHED = "horizon=32 monitor=latent"
_BORROWER = "benchmarks/results/borrowed_alarms.py:BorrowedAlarms"
_LENDER = folder(PICK_PLACE, f"{SHOVE} {WATCHED}") / "results.json"
VARIANTS = {
    "monitor, then horizon 8 for 20 ticks": f"{WATCHED} monitor.alert_ticks=20",
    "monitor with guidance": f"{WATCHED} monitor.guidance=1",
    "rolling median threshold": f"{WATCHED} monitor.threshold=rolling_median",
    "alarms of other episodes": f"horizon=32 +monitor._target_={_BORROWER} +monitor.path={_LENDER}",
    "no monitor": "horizon=32",
}
WEBCAM = "monitor=latent noise=webcam noise.brightness=0.8"
WINDOWS = {"shove": 3, "creep": 15}
_AGAINST_FIXED = ["Monitor, %", "Fixed horizon", "Fixed, %", "Lead, points", "Calls", "Ticks to success"]


def metaworld(bench: Bench) -> dict[str, str]:
    subject, keys = subjects.metaworld(CURVE_TASK), "strategy=sync disturbance=shove"
    monitor = f"monitor=latent monitor.path={fit_monitor(CURVE_TASK)}"
    fixed = bench.results(subject, {str(h): f"{keys} horizon={h}" for h in (50, 30, 20, 10)})
    watched = bench.results(subject, {str(h): f"{keys} horizon={h} {monitor}" for h in (50, 20)})
    keen = bench.result(subject, f"{keys} horizon=50 {monitor} monitor.false_alarm_rate=0.3")
    families = {
        "fixed horizon, 50 to 10": fixed.values(),
        "monitor at 10%, horizon 50 and 20": watched.values(),
        "monitor at 30%, horizon 50": [keen],
    }
    curves = [
        plots.Curve(name, [(run.summary.calls_per_100_ticks, run) for run in runs])
        for name, runs in families.items()
    ]
    plots.draw("calls", f"{CURVE_TASK}, shoved", curves, "Policy calls per 100 ticks")
    rows = [
        [rate, markdown.flagged(run), *_against_fixed(bench, subject, keys, run)]
        for rate, run in (("0.1, the default", watched["50"]), ("0.3", keen))
    ]
    header = ["`false_alarm_rate`", "Shoves flagged, %", *_AGAINST_FIXED]
    return {"metaworld_monitor": markdown.table(header, rows)}


def ours(bench: Bench) -> dict[str, str]:
    watched = {name: bench.start(subject, f"{keys} {WATCHED}") for name, (subject, keys) in SETTINGS.items()}
    rows = [[name, *_against_fixed(bench, *SETTINGS[name], run.result())] for name, run in watched.items()]
    return {
        "comparison": markdown.table(["Shoved", *_AGAINST_FIXED], rows),
        "detection": _detection(bench),
        "webcam": _webcam(bench),
        "variants": _variants(bench),
    }


def equal_cost(bench: Bench, subject: Subject, keys: str, watched: Results) -> Results:
    """The longest fixed horizon that makes at least as many calls a tick as `watched`."""
    wanted, longest = watched.summary.calls_per_100_ticks, watched.setup.chunk_rows

    def fixed(horizon: int) -> Results:
        return bench.result(subject, f"{keys} horizon={horizon}")

    # A call is made every horizon + delay ticks, and an episode's last chunk is about half used.
    mean_ticks = watched.summary.ticks / watched.summary.episodes
    delay = watched.summary.stalled_ticks / sum(episode.policy_calls for episode in watched.episodes)
    horizon = max(1, min(longest, round(1 / (wanted / 100 - 0.5 / mean_ticks) - delay)))
    while horizon > 1 and fixed(horizon).summary.calls_per_100_ticks < wanted:
        horizon -= 1
    while horizon < longest and fixed(horizon + 1).summary.calls_per_100_ticks >= wanted:
        horizon += 1
    return fixed(horizon)


def _against_fixed(bench: Bench, subject: Subject, keys: str, watched: Results) -> list[object]:
    fixed = equal_cost(bench, subject, keys, watched)
    pairs = (f"{figure(watched)} / {figure(fixed)}" for figure in (markdown.calls, markdown.ticks_to_success))
    successes = markdown.success(watched), fixed.setup.horizon, markdown.success(fixed)
    return [*successes, markdown.lead(watched, fixed), *pairs]


def _detection(bench: Bench) -> str:
    cells = {
        "shoved": f"{SHOVE} {WATCHED}",
        "calm": f"strategy=sync {WATCHED}",
        "alone": "strategy=sync horizon=32",
    }
    rows = []
    for task in OURS:
        shoved, calm, alone = bench.results(shipped(task), cells).values()
        flagged = markdown.flagged(shoved)
        # Until its first alarm, a watched episode is the unwatched one of the same seed.
        pairs = zip(calm.episodes, alone.episodes, strict=True)
        needless = [bool(watched.alarm_ticks) for watched, unwatched in pairs if unwatched.success]
        alarmed = markdown.percent(calm.summary.calm_successes_alarmed, calm.summary.calm_successes)
        rows.append([f"`{task}`", flagged, markdown.percent(sum(needless), len(needless)), alarmed])
    header = [
        "Task",
        "Shoves flagged within 3 ticks, %",
        "False alarms, %",
        "Calm successes with an alarm, %",
    ]
    return markdown.table(header, rows)


def _webcam(bench: Bench) -> str:
    runs = bench.results(PICK_PLACE, {name: f"{WEBCAM} disturbance={name}" for name in ("none", *WINDOWS)})
    calm = runs["none"].summary
    alarmed = markdown.percent(calm.calm_successes_alarmed, calm.calm_successes)
    rows = [["`none`", markdown.success(runs["none"]), f"{alarmed} at any time"]]
    for name, ticks in WINDOWS.items():
        in_time = [delay is not None and delay <= ticks for delay in runs[name].summary.ticks_to_alarm]
        flagged = f"{markdown.percent(sum(in_time), len(in_time))} within {ticks} ticks"
        rows.append([f"`{name}`", markdown.success(runs[name]), flagged])
    return markdown.table(["`disturbance=`", "Success, %", "With an alarm, %"], rows)


def _variants(bench: Bench) -> str:
    own = bench.result(PICK_PLACE, f"{SHOVE} {WATCHED}")  # First, since the control borrows its alarms.
    runs = bench.results(PICK_PLACE, {name: f"{SHOVE} {keys}" for name, keys in VARIANTS.items()})
    rows = [
        [
            name,
            markdown.success(run),
            markdown.lead(run, own),
            markdown.ticks_to_success(run),
            markdown.calls(run),
        ]
        for name, run in runs.items()
    ]
    return markdown.table(["Scheme", "Success, %", "Against the monitor", "Ticks to success", "Calls"], rows)
