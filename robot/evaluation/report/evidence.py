"""What findings are drawn from, and what they are made of."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import StopReason
from policyloop.robot.evaluation.report.recording import Recording
from policyloop.robot.evaluation.results import Results, is_decided
from policyloop.robot.evaluation.statistics import wilson_interval

Outcome = Literal["success", "aided", "failure", "unscored", "fault", "redone"]


@dataclass(frozen=True)
class Evidence:
    results: Results
    config: Mapping[str, Any]
    """By dotted key."""
    recording: Recording

    @property
    def successes(self) -> int:
        """The policy's own: those without a takeover."""
        return self.results.summary.successes - self.results.summary.aided_successes

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.successes, self.results.summary.episodes)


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


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    return "under 1%" if 0 < share < 0.005 else "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"
