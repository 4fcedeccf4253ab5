"""The content of `results.json`."""

from collections.abc import Sequence

from msgspec import Struct

from policyloop.robot.control.latency import Timing
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import StopReason
from policyloop.robot.evaluation.statistics import wilson_interval

FORMAT = 1
DETECTION_TICKS = 3
"""A disturbance counts as flagged if an alarm follows within this many ticks."""
_DECIDED = (StopReason.SUCCESS, StopReason.FAILURE, StopReason.TIMEOUT, StopReason.MONITOR)


class Summary(Struct, kw_only=True):
    episodes: int
    """Those that ran to their end. One that `run` kept after Ctrl-C or a fault is no failure."""
    successes: int
    success_rate: float
    ci95: tuple[float, float]
    calls_per_100_ticks: float
    aided_successes: int = 0
    """Those of the successes that had a takeover."""
    mean_ticks_to_success: float | None = None
    mean_reward: float | None = None
    """The mean of the episodes' summed rewards, where the backend has rewards."""
    join_second_difference: float | None = None
    """The mean over all joins between chunks."""
    timing: Timing | None = None
    """The medians over the episodes' medians."""
    ticks: int
    stalled_ticks: int
    clipped_ticks: int
    alarms: int
    disturbances: int
    disturbances_flagged: int
    ticks_to_alarm: list[int | None] = []
    """For each disturbance, the ticks until the next alarm of its episode, or None if none came."""
    calm_successes: int
    """Episodes that succeeded and were never disturbed."""
    calm_successes_alarmed: int


class Setup(Struct, kw_only=True):
    """What the numbers were measured with, once defaults were chosen."""

    policyloop: str
    robot: str
    policy: str
    fingerprint: str
    strategy: str
    horizon: int
    clock: str
    monitored: bool
    rate_hz: float = 30.0
    chunk_rows: int = 0
    instruction: str = ""
    versions: dict[str, str] = {}
    """Of Python, and of the client's libraries that can change a result."""
    speed_scale: float = 1.0
    details: dict[str, str] = {}
    """What identifies the backend, such as its calibration."""

    def changes_since(self, before: "Setup") -> list[str]:
        """Of what an unchanged configuration does not fix, such as the choice of `strategy=auto`."""
        old, new = (
            {"policyloop": each.policyloop, "strategy": each.strategy, "horizon": each.horizon}
            | each.versions
            | each.details
            for each in (before, self)
        )
        return [f"{key} was {old[key]} and is now {new.get(key)}" for key in old if old[key] != new.get(key)]


class Results(Struct, kw_only=True):
    """What an evaluation found, as its `results.json` holds it.

    `summary` has the figures, such as `success_rate` and its 95% interval `ci95`. `episodes` has an
    `EpisodeResult` for each seed, and `setup` says what they were measured with.
    """

    format: int = FORMAT
    setup: Setup
    summary: Summary
    episodes: list[EpisodeResult]
    """In the order of the dataset's episodes."""
    faults: list[EpisodeResult] = []
    """Scored episodes that a fault cut short. They are not counted, and a resume repeats them."""
    redone: list[EpisodeResult] = []
    """Attempts that the operator threw away. They are not counted, and are listed so as not to be hidden."""


def is_decided(episode: EpisodeResult) -> bool:
    """Whether it ran to its end and was judged, and so counts as a success or a failure."""
    return episode.stop_reason in _DECIDED and episode.judged


def unaided_score(summary: Summary) -> tuple[int, tuple[float, float]]:
    """The policy's own successes, which are those without a takeover, and their 95% interval."""
    successes = summary.successes - summary.aided_successes
    return successes, wilson_interval(successes, summary.episodes)


def summarise(episodes: Sequence[EpisodeResult]) -> Summary:
    successes = sum(episode.success for episode in episodes)
    decided = sum(map(is_decided, episodes))
    ticks = sum(episode.ticks for episode in episodes)
    joins = sum(episode.joins for episode in episodes)
    calm = [episode for episode in episodes if episode.success and not episode.disturbance_ticks]
    rewards = [episode.reward for episode in episodes if episode.reward is not None and is_decided(episode)]
    delays = [delay for episode in episodes for delay in _ticks_to_alarm(episode)]
    return Summary(
        episodes=decided,
        successes=successes,
        success_rate=successes / max(decided, 1),
        ci95=wilson_interval(successes, decided),
        calls_per_100_ticks=100 * sum(episode.policy_calls for episode in episodes) / max(ticks, 1),
        aided_successes=sum(episode.success and episode.taken_over for episode in episodes),
        mean_ticks_to_success=sum(e.ticks for e in episodes if e.success) / successes if successes else None,
        mean_reward=sum(rewards) / len(rewards) if rewards else None,
        join_second_difference=(
            sum(episode.join_second_difference * episode.joins for episode in episodes) / joins
            if joins
            else None
        ),
        timing=Timing.median([episode.timing for episode in episodes if episode.timing is not None]),
        ticks=ticks,
        stalled_ticks=sum(episode.stalled_ticks for episode in episodes),
        clipped_ticks=sum(episode.clipped_ticks for episode in episodes),
        alarms=sum(len(episode.alarm_ticks) for episode in episodes),
        disturbances=sum(len(episode.disturbance_ticks) for episode in episodes),
        disturbances_flagged=sum(delay is not None and delay <= DETECTION_TICKS for delay in delays),
        ticks_to_alarm=delays,
        calm_successes=len(calm),
        calm_successes_alarmed=sum(bool(episode.alarm_ticks) for episode in calm),
    )


def _ticks_to_alarm(episode: EpisodeResult) -> list[int | None]:
    return [
        min((alarm - tick for alarm in episode.alarm_ticks if alarm >= tick), default=None)
        for tick in episode.disturbance_ticks
    ]
