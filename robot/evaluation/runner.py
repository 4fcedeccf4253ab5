"""Playing a run's episodes one after another, and storing each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version

from robot.control.episode import Episode
from robot.control.loop import ControlLoop
from robot.control.result import EpisodeResult
from robot.errors import Fault, RecordingFault, StopReason
from robot.evaluation.folder import RunLog
from robot.evaluation.results import Setup
from robot.step import Step


def describe(loop: ControlLoop) -> Setup:
    return Setup(
        policyloop=version("policyloop"),
        robot=loop.backend.spec.name,
        policy=loop.link.spec.name,
        fingerprint=loop.link.spec.fingerprint,
        strategy=loop.strategy.name,
        horizon=loop.horizon,
        clock="virtual" if loop.clock.waits_for_replies else "wall",
        monitored=loop.monitor is not None,
    )


@dataclass(frozen=True)
class Runner:
    loop: ControlLoop
    log: RunLog
    scored: bool
    """A scored episode counts only if it ran to its end. Otherwise whatever was played is kept."""
    should_stop: Callable[[], bool] = lambda: False
    on_step: Callable[[Step], None] = lambda step: None

    def play(self, first_seed: int, episodes: int | None) -> Iterator[EpisodeResult]:
        """Carry on from the episodes already in the log. Episode k uses the seed `first_seed + k`."""
        done = self.log.results.episodes
        while (episodes is None or len(done) < episodes) and not self.should_stop():
            result = self._play_one(first_seed + len(done))
            if self.scored and result.stop_reason is StopReason.INTERRUPTED:
                return
            self.log.add(result)
            yield result

    def _play_one(self, seed: int) -> EpisodeResult:
        if self.log.recorder is not None:
            self.log.recorder.begin(self.loop.instruction)
        episode = Episode(self.loop, seed, self._keep, self.should_stop)
        try:
            return episode.run()
        except Fault as fault:
            if self.scored or isinstance(fault, RecordingFault) or not episode.result.ticks:
                self.log.add_fault(episode.result)
            else:
                self.log.add(episode.result)
            raise

    def _keep(self, step: Step) -> None:
        if self.log.recorder is not None:
            self.log.recorder.add(step)
        self.on_step(step)
