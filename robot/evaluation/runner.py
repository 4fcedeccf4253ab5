"""Playing a run's episodes one after another, and storing each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version

from robot.backend import Backend
from robot.control.episode import Episode
from robot.control.loop import ControlLoop
from robot.control.result import EpisodeResult
from robot.errors import Fault, RecordingFault, StopReason
from robot.evaluation.folder import RunLog
from robot.evaluation.results import Setup
from robot.evaluation.versions import installed_versions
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
        rate_hz=loop.spec.rate_hz,
        chunk_rows=loop.policy.chunk_rows,
        instruction=loop.instruction,
        versions=installed_versions(),
        speed_scale=loop.motion.speed_scale,
        details=dict(loop.backend.details),
    )


def needs_attendance(backend: Backend) -> bool:
    """Whether a person has to reset the scene and judge the outcome."""
    return not (backend.simulated or backend.unattended)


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
        done, first = self.log.results.episodes, True
        while (episodes is None or len(done) < episodes) and not self.should_stop():
            result = self._play_one(first_seed + len(done), first)
            first, interrupted = False, result.stop_reason is StopReason.INTERRUPTED
            if result.stop_reason is StopReason.REDO or not result.ticks or (self.scored and interrupted):
                self.log.drop(result)
            else:
                self.log.add(result)
                yield result
            if interrupted:
                return

    def _play_one(self, seed: int, first: bool) -> EpisodeResult:
        loop = self.loop
        if self.log.recorder is not None:
            self.log.recorder.begin(loop.instruction)
        # An unscored run starts at once, since the operator has just confirmed it.
        attended = loop.operator.present and needs_attendance(loop.backend) and (self.scored or not first)
        episode = Episode(loop, seed, self._keep, self.should_stop, attended)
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
