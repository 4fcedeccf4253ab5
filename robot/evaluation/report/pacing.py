"""Findings on whether the arm got its actions on time and as they were planned."""

from collections.abc import Iterator

import numpy as np

from policyloop.robot.control.latency import Latency, to_ticks
from policyloop.robot.evaluation.report.evidence import Evidence, Finding, count, percent

NOTABLE_SHARE = 0.02
"""Stalls and clips on fewer of a run's ticks are no finding."""


def pacing_findings(run: Evidence) -> Iterator[Finding]:
    summary, episodes = run.results.summary, run.results.episodes
    ticks = max(summary.ticks, 1)
    if (share := summary.stalled_ticks / ticks) >= NOTABLE_SHARE:
        yield Finding("warn", f"The arm stalled on {percent(share)} of ticks", _why_stalled(run), "stalled")
    if (share := summary.clipped_ticks / ticks) >= NOTABLE_SHARE:
        worst = "".join(
            f"Most often it changed {name}, on {count(n, 'tick')}. "
            for name, n in run.recording.clipped.most_common(1)
        )
        detail = f"{worst}There the arm was not sent what was requested."
        yield Finding("warn", f"The safety stage clipped {percent(share)} of ticks", detail, "clipped")
    if unreachable := sum(episode.unreachable_ticks for episode in episodes):
        yield Finding("warn", f"The action was out of reach on {count(unreachable, 'tick')}", "The arm held.")
    if overruns := sum(episode.overruns for episode in episodes):
        detail = f"A tick has {_tick_ms(run):.0f} ms. Lower the rate, or give this computer less to do."
        yield Finding("warn", f"The loop was a whole period late on {count(overruns, 'tick')}", detail)
    yield from _flattery(run)


def _why_stalled(run: Evidence) -> str:
    setup, stalled = run.results.setup, run.results.summary.stalled_ticks
    if 2 * (alarmed := run.recording.stalled_after_alarm) > stalled:
        which = "All" if alarmed == stalled else f"{alarmed:,} of those"
        return (
            f"{which} {stalled:,} came straight after an alarm, which drops the plan. "
            "Faster replies or fewer alarms would shorten that."
        )
    wait, source = _wait_ticks(run)
    inference = f"Inference ({source} {wait * _tick_ms(run):.0f} ms)"
    chunk = f"the chunk ({setup.chunk_rows * _tick_ms(run):.0f} ms)"
    advice = "Lower the latency or the rate, or use a longer chunk."
    if 0 < setup.chunk_rows < wait:
        return f"{inference} outlasts {chunk}. {advice}"
    if wait and setup.strategy == "sync":
        return f"{inference} holds the arm under strategy=sync. With strategy=auto it plays on meanwhile."
    if 0 < setup.chunk_rows < 2 * wait:
        return f"{inference} takes over half of {chunk}, so a plan runs out before the next comes. {advice}"
    return "It had no planned row to play. An episode's timeline shows when."


def _wait_ticks(run: Evidence) -> tuple[int, str]:
    """How long a reply takes, and what kind of figure that is. Without traces only an estimate is left."""
    if waits := run.recording.waits:
        return int(np.percentile(waits, 90, method="inverted_cdf")), "p90"
    timing, injected_s = run.results.summary.timing, _injected(run).p90_s
    real_s = timing.round_trip_ms / 1000 if timing and run.results.setup.clock == "wall" else 0.0
    return to_ticks(max(real_s, injected_s), 1000 / _tick_ms(run)), "median" if real_s > injected_s else "p90"


def _flattery(run: Evidence) -> Iterator[Finding]:
    timing, injected_ms = run.results.summary.timing, _injected(run).centre_ms
    is_known = run.results.setup.clock == "virtual" and "latency_ms" in run.config
    if timing and is_known and timing.round_trip_ms > injected_ms + _tick_ms(run):
        real_ms = round(timing.round_trip_ms)
        yield Finding(
            "warn",
            f"A reply really took {real_ms} ms, and the simulation allowed {injected_ms:g} ms",
            f"An arm would wait longer than it did here. Count that with latency_ms={real_ms}.",
        )


def _injected(run: Evidence) -> Latency:
    return Latency.parse(run.config.get("latency_ms", 0))


def _tick_ms(run: Evidence) -> float:
    return 1000 / (run.results.setup.rate_hz * run.results.setup.speed_scale)
