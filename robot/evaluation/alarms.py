"""A monitor's alarms on a recording, held against what the recording says happened."""

import math
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Self

from msgspec import Struct

from policyloop.robot.control.monitors import Monitor, Verdict
from policyloop.robot.evaluation.replay import Recording
from policyloop.robot.evaluation.statistics import share, wilson_interval

FORMAT = 1


class Share(Struct):
    count: int
    total: int
    ci95: tuple[float, float]

    @classmethod
    def of(cls, flags: Iterable[object]) -> Self:
        hits = [bool(flag) for flag in flags]
        return cls(sum(hits), len(hits), wilson_interval(sum(hits), len(hits)))

    def __str__(self) -> str:
        return share(self.count, self.total)


class Alarm(Struct):
    tick: int
    verdict: str
    cause: str


class EpisodeAlarms(Struct):
    episode: int
    ticks: int
    watched_ticks: int
    """Those outside a takeover."""
    success: bool | None
    disturbances: list[int]
    """The first tick of each that was recorded."""
    alarms: list[Alarm]
    peak_score: float | None
    notice: str
    """The monitor's last remark in this episode."""

    @property
    def is_calm(self) -> bool:
        """Whether nothing is known to have gone wrong, so that an alarm is a false one."""
        return not self.disturbances and self.success is not False

    def delay(self, tick: int, window: int) -> int | None:
        """The ticks from `tick` to the next alarm, if that is at most `window`."""
        return next((alarm.tick - tick for alarm in self.alarms if 0 <= alarm.tick - tick <= window), None)


class AlarmRate(Struct):
    with_alarm: Share
    """Of the episodes."""
    alarms: int
    minutes: float
    per_minute: float | None


class Detection(Struct):
    flagged: Share
    """Within the window."""
    median_delay: float | None
    """In ticks, among those that were flagged."""

    @classmethod
    def of(cls, delays: Sequence[int | None]) -> Self:
        found = [delay for delay in delays if delay is not None]
        return cls(Share.of(delay is not None for delay in delays), _median(found))


class FailureDetection(Struct):
    """Any alarm before an episode's last tick as a flag of failure, in episodes without a disturbance."""

    failures_flagged: Share
    successes_flagged: Share
    balanced_accuracy: float
    ci95: tuple[float, float]
    median_first_tick: float | None
    """Of the first alarm, among the failures that were flagged."""
    median_first_share: float | None
    """The same, as a share of each episode's length."""
    flagged_early: Share
    """The failures flagged before the longest success had ended. A mere timer would flag the others too."""


class AlarmReport(Struct, kw_only=True):
    format: int = FORMAT
    rate_hz: float
    window: int
    overall: AlarmRate
    calm: AlarmRate
    disturbances: Detection
    failures: FailureDetection | None
    """None unless there are both successes and failures."""
    episodes: list[EpisodeAlarms]


def find_alarms(monitor: Monitor, recording: Recording) -> EpisodeAlarms:
    """Replay an episode as it was recorded."""
    alarms, scores, notice = [], [], ""
    for scene, finding in recording.replay(monitor):
        if finding.verdict is not Verdict.CONTINUE:
            alarms.append(Alarm(scene.tick, finding.verdict.name.lower(), str(finding.cause)))
        if math.isfinite(finding.score):
            scores.append(float(finding.score))
        notice = monitor.notice or notice
    return EpisodeAlarms(
        episode=recording.index,
        ticks=recording.ticks,
        watched_ticks=int(recording.watched.sum()),
        success=recording.success,
        disturbances=[tick for tick in recording.disturbances if recording.watched[tick]],
        alarms=alarms,
        peak_score=max(scores, default=None),
        notice=notice,
    )


def report_alarms(episodes: list[EpisodeAlarms], rate_hz: float, window: int) -> AlarmReport:
    delays = [episode.delay(tick, window) for episode in episodes for tick in episode.disturbances]
    return AlarmReport(
        rate_hz=rate_hz,
        window=window,
        overall=_rate(episodes, rate_hz),
        calm=_rate([episode for episode in episodes if episode.is_calm], rate_hz),
        disturbances=Detection.of(delays),
        failures=_failures([episode for episode in episodes if not episode.disturbances]),
        episodes=episodes,
    )


def _rate(episodes: Sequence[EpisodeAlarms], rate_hz: float) -> AlarmRate:
    alarms = sum(len(episode.alarms) for episode in episodes)
    minutes = sum(episode.watched_ticks for episode in episodes) / rate_hz / 60
    alarmed = Share.of(episode.alarms for episode in episodes)
    return AlarmRate(alarmed, alarms, minutes, alarms / minutes if minutes else None)


def _failures(episodes: Sequence[EpisodeAlarms]) -> FailureDetection | None:
    failed, succeeded = ([each for each in episodes if each.success is outcome] for outcome in (False, True))
    if not failed or not succeeded:
        return None
    hits, false_alarms = (Share.of(map(_is_flagged, group)) for group in (failed, succeeded))
    hit_rate, false_rate = hits.count / hits.total, false_alarms.count / false_alarms.total
    accuracy = (1 + hit_rate - false_rate) / 2
    # Newcombe's interval for a difference of two shares, from the Wilson interval of each.
    below = math.hypot(hit_rate - hits.ci95[0], false_alarms.ci95[1] - false_rate) / 2
    above = math.hypot(hits.ci95[1] - hit_rate, false_rate - false_alarms.ci95[0]) / 2
    flagged, longest = list(filter(_is_flagged, failed)), max(each.ticks for each in succeeded)
    return FailureDetection(
        failures_flagged=hits,
        successes_flagged=false_alarms,
        balanced_accuracy=accuracy,
        ci95=(accuracy - below, accuracy + above),
        median_first_tick=_median([each.alarms[0].tick for each in flagged]),
        median_first_share=_median([each.alarms[0].tick / each.ticks for each in flagged]),
        flagged_early=Share.of(_is_flagged(each) and each.alarms[0].tick < longest for each in failed),
    )


def _is_flagged(episode: EpisodeAlarms) -> bool:
    return bool(episode.alarms) and episode.alarms[0].tick < episode.ticks - 1


def _median(values: Sequence[float]) -> float | None:
    return float(median(values)) if values else None
