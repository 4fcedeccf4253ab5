"""A run's findings: what its episodes came to, in plain words. Each says only what the records show."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from policyloop.robot.control.latency import MEASURED, Latency, is_measured, to_ticks
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import StopReason
from policyloop.robot.evaluation.comparison import ignores_seeds
from policyloop.robot.evaluation.report.traces import DatasetStatistics
from policyloop.robot.evaluation.results import DETECTION_TICKS, Results, is_decided, unaided_score

Outcome = Literal["success", "aided", "failure", "unscored", "fault", "redone"]
_TONES = ("bad", "warn", "info", "good")
_ENDINGS = {
    StopReason.TIMEOUT: "ran out of time",
    StopReason.FAILURE: "ended in failure",
    StopReason.MONITOR: "stopped by the monitor",
}
_WIDE_INTERVAL = 0.3
_NOTABLE_SHARE = 0.02
"""Stalls and clips on fewer of a run's ticks are not reported."""


@dataclass(frozen=True)
class Evidence:
    """What is known of one run."""

    results: Results
    config: Mapping[str, Any]
    """By dotted key."""
    dataset: DatasetStatistics

    @property
    def successes(self) -> int:
        """The policy's own: those without a takeover."""
        return unaided_score(self.results.summary)[0]

    @property
    def interval(self) -> tuple[float, float]:
        return unaided_score(self.results.summary)[1]


class Finding(Struct):
    tone: Literal["bad", "warn", "info", "good"]
    title: str
    detail: str
    show: str = ""
    """The filter of the episode list that shows the episodes concerned."""


def outcome(episode: EpisodeResult) -> Outcome:
    if is_decided(episode):
        return "success" if episode.unaided_success else "aided" if episode.success else "failure"
    if episode.stop_reason is StopReason.REDO:
        return "redone"
    return "unscored" if episode.stop_reason is StopReason.INTERRUPTED else "fault"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    return "under 1%" if 0 < share < 0.005 else "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"


def find(run: Evidence) -> list[Finding]:
    """The most serious come first."""
    checks = (_faults, _failures, _rewards, _pacing, _disturbances, _monitor, _operator, _records, _certainty)
    return sorted((item for check in checks for item in check(run)), key=lambda item: _TONES.index(item.tone))


def _faults(run: Evidence) -> Iterator[Finding]:
    if faults := [e for e in (*run.results.episodes, *run.results.faults) if outcome(e) == "fault"]:
        reasons = Counter(episode.stop_reason.replace("_", " ") for episode in faults)
        cause = f" The last said: {faults[-1].cause}" if faults[-1].cause else ""
        title = f"A fault cut {_count(len(faults), 'episode')} short"
        yield Finding("bad", title, f"{_listed(reasons)}. Faults do not count as failures.{cause}", "fault")


def _failures(run: Evidence) -> Iterator[Finding]:
    total = run.results.summary.episodes
    if failed := [episode for episode in run.results.episodes if outcome(episode) == "failure"]:
        endings = Counter(map(_ending, failed))
        title = f"{len(failed)} of {_count(total, 'episode')} failed"
        yield Finding("warn", title, f"{_listed(endings)}.", "failure")
    elif total and not run.results.summary.aided_successes:
        yield Finding("good", f"No failure in {_count(total, 'episode')}", "")
    elif not total:
        yield Finding("info", "No episode has an outcome yet", "Only those that run to their end are scored.")


def _ending(episode: EpisodeResult) -> str:
    if episode.stop_reason is StopReason.FAILURE and episode.truncated:
        return "cut off by the environment"
    return _ENDINGS.get(episode.stop_reason, "ended in failure")


def _rewards(run: Evidence) -> Iterator[Finding]:
    decided = [episode for episode in run.results.episodes if is_decided(episode)]
    if rewards := [episode.reward for episode in decided if episode.reward is not None]:
        terminated, truncated = sum(e.terminated for e in decided), sum(e.truncated for e in decided)
        detail = (
            f"From {min(rewards):.4g} to {max(rewards):.4g}, over {_count(len(rewards), 'episode')}: "
            f"{terminated} terminated and {truncated} truncated."
        )
        yield Finding("info", f"The mean reward of an episode is {np.mean(rewards):.4g}", detail)


def _disturbances(run: Evidence) -> Iterator[Finding]:
    decided = [episode for episode in run.results.episodes if is_decided(episode)]
    disturbed, calm = (
        [e for e in decided if bool(e.disturbance_ticks) == wanted] for wanted in (True, False)
    )
    if disturbed and calm:
        title = f"{_successes(disturbed)} disturbed episodes succeeded"
        yield Finding("info", title, f"So did {_successes(calm)} undisturbed ones.")


def _monitor(run: Evidence) -> Iterator[Finding]:
    summary = run.results.summary
    if not run.results.setup.monitored:
        return
    if summary.disturbances:
        flagged = summary.disturbances_flagged
        title = f"The monitor flagged {flagged} of {_count(summary.disturbances, 'disturbance')}"
        detail = f"That counts alarms within {DETECTION_TICKS} ticks."
        if any(episode.taken_over for episode in run.results.episodes):
            detail += " It does not watch while a teleoperator drives."
        yield Finding("warn" if flagged < summary.disturbances else "good", title, detail, "disturbed")
    if summary.calm_successes_alarmed:
        title = f"{summary.calm_successes_alarmed} of {summary.calm_successes} calm successes had an alarm"
        detail = "No disturbance is recorded in them, so these may be false alarms."
        yield Finding("info", title, detail, "alarmed")
    if noticed := [episode for episode in run.results.episodes if episode.monitor_notice]:
        title = f"The monitor left a notice on {_count(len(noticed), 'episode')}"
        yield Finding("warn", title, f"On seed {noticed[-1].seed} it said: {noticed[-1].monitor_notice}")


def _operator(run: Evidence) -> Iterator[Finding]:
    if taken := sum(episode.taken_over for episode in run.results.episodes):
        aided = run.results.summary.aided_successes
        detail = f"{aided} of them then succeeded. The success rate here counts those as failures."
        yield Finding("warn", f"A teleoperator took over in {_count(taken, 'episode')}", detail, "piloted")
    if redone := len(run.results.redone):
        title = f"The operator threw away {_count(redone, 'attempt')}"
        yield Finding("info", title, "They are listed, and not counted.", "redone")


def _records(run: Evidence) -> Iterator[Finding]:
    dataset, episodes = run.dataset, len(run.results.episodes)
    if dataset.problems:
        title = f"The recording of {_count(episodes - len(dataset.flags), 'episode')} cannot be read"
        yield Finding("bad", title, dataset.problems[0])
    elif episodes and not dataset.flags:
        yield Finding("info", "There are no videos or plots", "They need a dataset, from record=true.")
    if dataset.depth_problems:
        title = f"The depth of {_count(len(dataset.depth_problems), 'episode')} cannot be shown"
        yield Finding("bad", title, dataset.depth_problems[0])
    if flagged := [flags for flags in dataset.flags.values() if flags]:
        kinds = Counter(name for flags in flagged for name in flags)
        detail = ", ".join(f"{name} in {n}" for name, n in kinds.most_common()).capitalize()
        title = f"Quality flags on {_count(len(flagged), 'episode')}"
        yield Finding("info", title, f"{detail}. Look at them before training on them.", "flagged")


def _certainty(run: Evidence) -> Iterator[Finding]:
    if ignores_seeds(run.results):
        detail = "Its runs do not repeat, and paired comparisons are void. The success rate still holds."
        yield Finding("warn", "The environment ignores its seed", detail)
    (low, high), episodes = run.interval, run.results.summary.episodes
    if episodes and high - low > _WIDE_INTERVAL:
        yield Finding(
            "info",
            f"The success rate could be anywhere from {percent(low)} to {percent(high)}",
            "That is its 95% interval. With 100 episodes it is under 20 points wide.",
        )


def _successes(episodes: Sequence[EpisodeResult]) -> str:
    return f"{sum(episode.unaided_success for episode in episodes)} of {len(episodes)}"


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{n} {name}" for name, n in counts.most_common())


def _pacing(run: Evidence) -> Iterator[Finding]:
    """Whether the arm got its actions on time, and as they were predicted."""
    summary, episodes = run.results.summary, run.results.episodes
    ticks = max(summary.ticks, 1)
    if (share := summary.stalled_ticks / ticks) >= _NOTABLE_SHARE:
        yield Finding("warn", f"The arm stalled on {percent(share)} of ticks", _why_stalled(run), "stalled")
    if (share := summary.clipped_ticks / ticks) >= _NOTABLE_SHARE:
        worst = "".join(
            f"Most often it changed {name}, on {_count(n, 'tick')}. "
            for name, n in run.dataset.clipped.most_common(1)
        )
        detail = f"{worst}There the arm was not sent what was requested."
        yield Finding("warn", f"The safety stage clipped {percent(share)} of ticks", detail, "clipped")
    if unreachable := sum(episode.unreachable_ticks for episode in episodes):
        yield Finding(
            "warn", f"The action was out of reach on {_count(unreachable, 'tick')}", "The arm held."
        )
    if overruns := sum(episode.overruns for episode in episodes):
        detail = f"A tick has {_tick_ms(run):.0f} ms. Lower the rate, or give this computer less to do."
        yield Finding("warn", f"The loop was a whole period late on {_count(overruns, 'tick')}", detail)
    yield from _latency_warning(run)
    if summary.ticks and _injected(run).p90_s > 0:
        effect = "came that late" if run.results.setup.clock == "virtual" else "came no sooner than that"
        detail = f"Each reply {effect}, by latency_ms. It is no measure of the policy's own speed."
        yield Finding("info", f"A latency of {run.config['latency_ms']} ms was injected", detail)


def _why_stalled(run: Evidence) -> str:
    setup, stalled = run.results.setup, run.results.summary.stalled_ticks
    if 2 * (alarmed := run.dataset.stalled_after_alarm) > stalled:
        which = "All" if alarmed == stalled else f"{alarmed:,} of those"
        return (
            f"{which} {stalled:,} came straight after an alarm, which drops the chunk. "
            "Faster replies or fewer alarms would shorten that."
        )
    wait, source = _wait_ticks(run)
    inference = f"Inference ({source} {wait * _tick_ms(run):.0f} ms)"
    chunk = f"the chunk ({setup.chunk_rows * _tick_ms(run):.0f} ms)"
    advice = "Lower the latency or the rate, or use a longer chunk."
    if 0 < setup.chunk_rows < wait:
        return f"{inference} outlasts {chunk}. {advice}"
    if wait and setup.strategy == "sync":
        return f"{inference} holds the arm under strategy=sync. With strategy=auto it keeps moving."
    if 0 < setup.chunk_rows < 2 * wait:
        return f"{inference} takes over half of {chunk}, so one runs out before the next comes. {advice}"
    return "It had no action to execute. An episode's timeline shows when."


def _wait_ticks(run: Evidence) -> tuple[int, str]:
    """How long a reply takes, and what kind of figure that is. Without traces only an estimate is left."""
    if waits := run.dataset.waits:
        return int(np.percentile(waits, 90, method="inverted_cdf")), "p90"
    timing, injected_s = run.results.summary.timing, _injected(run).p90_s
    real_s = timing.round_trip_ms / 1000 if timing and run.results.setup.clock == "wall" else 0.0
    return to_ticks(max(real_s, injected_s), 1000 / _tick_ms(run)), "median" if real_s > injected_s else "p90"


def _latency_warning(run: Evidence) -> Iterator[Finding]:
    timing, injected_ms = run.results.summary.timing, _injected(run).centre_ms
    is_known = run.results.setup.clock == "virtual" and not is_measured(
        run.config.get("latency_ms", MEASURED)
    )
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
