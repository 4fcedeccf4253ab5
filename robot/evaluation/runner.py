"""Rolling out a run's episodes one after another, and storing each."""

import platform
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from policyloop.robot.backend import Backend
from policyloop.robot.control.latency import to_ticks
from policyloop.robot.control.loop import ControlLoop, Episode
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.data.playback import DatasetBackend
from policyloop.robot.data.recorder import require_recordable
from policyloop.robot.errors import ConfigError, Fault, RecordingFault, StopReason, argument, for_caller
from policyloop.robot.evaluation.folder import RunLog
from policyloop.robot.evaluation.results import Results, Setup
from policyloop.robot.spec import PolicySpec, RobotSpec
from policyloop.robot.step import Step
from policyloop.robot.subscriber import Subscriber

_NEED_JUDGING = (StopReason.TIMEOUT, StopReason.MONITOR)
_LIBRARIES = ("numpy", "opencv-python-headless", "onnxruntime", "mujoco", "gymnasium", "torch", "lerobot")


def installed_versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "platform": f"{platform.system()} {platform.machine()}"}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):  # Most are optional.
            found[name] = version(name)
    return found


def describe(loop: ControlLoop) -> Setup:
    return Setup(
        policyloop=version("policyloop"),
        robot=loop.backend.spec.name,
        policy=loop.link.spec.name,
        fingerprint=loop.link.spec.fingerprint,
        strategy=loop.controller.strategy.name,
        horizon=loop.controller.horizon,
        clock="virtual" if loop.clock.is_virtual else "wall",
        monitored=loop.controller.monitor is not None,
        rate_hz=loop.spec.rate_hz,
        chunk_rows=loop.controller.policy_spec.chunk_rows,
        instruction=loop.instruction,
        versions=installed_versions(),
        speed_scale=loop.robot.motion.speed_scale,
        details=dict(loop.backend.details),
    )


@dataclass(frozen=True)
class Preview:
    """What a run's folder needs to know of a loop, which may live in another process."""

    setup: Setup
    spec: RobotSpec
    injected_ms: float | None
    """The latency that stands in for the policy's own. None if its real speed counts, or means nothing."""
    policy: PolicySpec
    delay: int
    """The ticks that a reply is expected to take."""
    round_trip_s: float | None
    """As the warm-up measured it, if it did."""
    simulated: bool
    objects: dict[str, Any] = field(default_factory=dict)
    """The settings of a Python caller's objects, which are known only where those were built."""

    def latency_warning(self, results: Results) -> str | None:
        """A note, if the policy was really slower than the episodes supposed."""
        if (timing := results.summary.timing) is None or self.injected_ms is None:
            return None
        real_ms, rate_hz = timing.round_trip_ms, self.spec.rate_hz
        if to_ticks(int(real_ms) / 1000, rate_hz) <= to_ticks(self.injected_ms / 1000, rate_hz):
            return None
        return (
            f"Note: a reply really took {real_ms:.0f} ms, more than the {self.injected_ms:g} ms "
            "injected, so an arm would do worse than this. "
            f"Count that with {argument('latency_ms', round(real_ms + 0.5))}."
        )


def preview(loop: ControlLoop, record: bool) -> Preview:
    """Refuses a loop whose episodes could not be scored, or recorded as asked."""
    if isinstance(loop.backend, DatasetBackend):
        raise ConfigError(
            for_caller("A DatasetBackend", "backend=dataset")
            + " has no episodes to score. Use a plain `policyloop eval` for it."
        )
    if record:
        require_recordable(loop.spec)
    stands_in = loop.clock.is_virtual and not loop.link.spec.privileged
    controller = loop.controller
    return Preview(
        describe(loop),
        loop.spec,
        controller.inference.latency.centre_ms if stands_in else None,
        controller.policy_spec,
        controller.expected_delay,
        controller.round_trip_s,
        loop.backend.simulated,
    )


def needs_attendance(backend: Backend) -> bool:
    """Whether a person has to reset the scene and judge the outcome."""
    return not (backend.simulated or backend.unattended)


class Recording(Subscriber):
    """The life cycle of an episode in a run's folder: begun, added to, and then kept, dropped or a fault.

    A `scored` episode is kept only if it ran to its end. Otherwise whatever was executed is kept.
    """

    def __init__(self, log: RunLog, scored: bool, has_judge: bool = True) -> None:
        self.log, self.is_kept = log, False
        self._scored, self._has_judge = scored, has_judge

    def on_episode_start(self, robot: RobotSpec, episode: EpisodeResult) -> None:
        self.log.begin(episode, self._scored)

    def on_step(self, step: Step) -> None:
        if self.log.recorder is not None:
            self.log.recorder.add(step)

    def on_episode_end(self, episode: EpisodeResult, error: BaseException | None) -> None:
        reason = episode.stop_reason
        if error is None:
            episode.judged = self._scored or self._has_judge or reason not in _NEED_JUDGING
            is_unfinished = self._scored and reason is StopReason.INTERRUPTED
            self.is_kept = bool(episode.ticks) and reason is not StopReason.REDO and not is_unfinished
            store = self.log.add if self.is_kept else self.log.drop
        elif isinstance(error, Fault):
            self.is_kept = bool(episode.ticks) and not self._scored and not isinstance(error, RecordingFault)
            store = self.log.add if self.is_kept else self.log.add_fault
        else:
            return  # Closing the log keeps what is on disk.
        with self.log.storing:
            store(episode)


@dataclass(frozen=True)
class Runner:
    loop: ControlLoop
    log: RunLog
    scored: bool
    should_stop: Callable[[], bool] = lambda: False
    on_step: Callable[[Step], None] = lambda step: None

    def roll_out(
        self, first_seed: int, episodes: int | None, instruction: str | None = None
    ) -> Iterator[EpisodeResult]:
        """Carry on from the episodes already in the log. Episode k uses the seed `first_seed + k`."""
        loop, done, first = self.loop, self.log.results.episodes, True
        while (episodes is None or len(done) < episodes) and not self.should_stop():
            # An unscored run starts at once, since the operator has just confirmed it.
            needs_person = needs_attendance(loop.backend)
            attended = loop.operator.present and needs_person and (self.scored or not first)
            recording = Recording(self.log, self.scored, has_judge=attended or not needs_person)
            result = Episode(
                loop,
                first_seed + len(done),
                recording,
                self.on_step,
                should_stop=self.should_stop,
                attended=attended,
                instruction=instruction,
            ).run()
            if recording.is_kept:
                yield result
            if result.stop_reason is StopReason.INTERRUPTED:
                return
            first = False
