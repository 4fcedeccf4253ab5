"""What a run's episodes came to, in plain words. Each finding says only what the records show."""

from collections import Counter
from collections.abc import Iterator, Sequence

from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import StopReason
from policyloop.robot.evaluation.report.evidence import Evidence, Finding, count, outcome, percent
from policyloop.robot.evaluation.report.pacing import pacing_findings
from policyloop.robot.evaluation.results import DETECTION_TICKS, is_decided

_TONES = ("bad", "warn", "info", "good")
_ENDINGS = {
    StopReason.TIMEOUT: "ran out of time",
    StopReason.FAILURE: "ended in failure",
    StopReason.MONITOR: "stopped by the monitor",
}
_WIDE_INTERVAL = 0.3


def find(run: Evidence) -> list[Finding]:
    """The gravest come first."""
    checks = (_faults, _failures, pacing_findings, _disturbances, _monitor, _operator, _records, _certainty)
    return sorted((item for check in checks for item in check(run)), key=lambda item: _TONES.index(item.tone))


def _faults(run: Evidence) -> Iterator[Finding]:
    if faults := [e for e in (*run.results.episodes, *run.results.faults) if outcome(e) == "fault"]:
        reasons = Counter(episode.stop_reason.replace("_", " ") for episode in faults)
        cause = f" The last said: {faults[-1].cause}" if faults[-1].cause else ""
        title = f"A fault cut {count(len(faults), 'episode')} short"
        yield Finding("bad", title, f"{_listed(reasons)}. Faults do not count as failures.{cause}", "fault")


def _failures(run: Evidence) -> Iterator[Finding]:
    total = run.results.summary.episodes
    if failed := [episode for episode in run.results.episodes if outcome(episode) == "failure"]:
        endings = Counter(_ENDINGS.get(episode.stop_reason, "ended in failure") for episode in failed)
        title = f"{len(failed)} of {count(total, 'episode')} failed"
        yield Finding("warn", title, f"{_listed(endings)}.", "failure")
    elif total and not run.results.summary.aided_successes:
        yield Finding("good", f"No failure in {count(total, 'episode')}", "")
    elif not total:
        yield Finding("info", "No episode has an outcome yet", "Only those that run to their end are scored.")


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
        title = f"The monitor flagged {flagged} of {count(summary.disturbances, 'disturbance')}"
        detail = f"That counts alarms within {DETECTION_TICKS} ticks."
        if any(episode.taken_over for episode in run.results.episodes):
            detail += " It does not watch while a teleoperator drives."
        yield Finding("warn" if flagged < summary.disturbances else "good", title, detail, "disturbed")
    if summary.calm_successes_alarmed:
        title = f"{summary.calm_successes_alarmed} of {summary.calm_successes} calm successes had an alarm"
        detail = "No disturbance is recorded in them, so these may be false alarms."
        yield Finding("info", title, detail, "alarmed")


def _operator(run: Evidence) -> Iterator[Finding]:
    if taken := sum(episode.taken_over for episode in run.results.episodes):
        aided = run.results.summary.aided_successes
        detail = f"{aided} of them then succeeded. The success rate here counts those as failures."
        yield Finding("warn", f"A teleoperator took over in {count(taken, 'episode')}", detail, "piloted")
    if redone := len(run.results.redone):
        title = f"The operator threw away {count(redone, 'attempt')}"
        yield Finding("info", title, "They are listed, and not counted.", "redone")


def _records(run: Evidence) -> Iterator[Finding]:
    recording, episodes = run.recording, len(run.results.episodes)
    if recording.problems:
        title = f"The recording of {count(episodes - len(recording.flags), 'episode')} cannot be read"
        yield Finding("bad", title, recording.problems[0])
    elif episodes and not recording.flags:
        yield Finding("info", "There are no videos or plots", "They need a dataset, from record=true.")
    if flagged := [flags for flags in recording.flags.values() if flags]:
        kinds = Counter(name for flags in flagged for name in flags)
        detail = ", ".join(f"{name} in {n}" for name, n in kinds.most_common()).capitalize()
        title = f"Quality flags on {count(len(flagged), 'episode')}"
        yield Finding("info", title, f"{detail}. Look at them before training on them.", "flagged")


def _certainty(run: Evidence) -> Iterator[Finding]:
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
