"""Episodes encoded in memory by one process, and added to a dataset by another."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.data.columns import ExtrasFormat, RowFormat, Texts, video_frame, video_sources
from policyloop.robot.data.surprise import as_texts
from policyloop.robot.data.video import Encoded, Encoder
from policyloop.robot.data.writer import Writer, claim
from policyloop.robot.errors import RecordingFault, argument
from policyloop.robot.spec import RobotSpec
from policyloop.robot.step import Step
from policyloop.robot.subscriber import Subscriber


@dataclass(frozen=True)
class EncodedEpisode:
    instruction: str
    rows: bytes
    videos: list[Encoded]
    texts: list[Texts]


class EpisodeEncoder(Subscriber):
    """After an episode that ended without an error, `encoded` has what a `Recorder` would have stored."""

    encoded: EncodedEpisode | None = None

    def on_episode_start(self, robot: RobotSpec, episode: EpisodeResult) -> None:
        self.encoded, self._format, self._extras = None, RowFormat(robot), ExtrasFormat()
        self._sources = list(video_sources(robot).values())
        self._texts: list[Texts] = []
        self._rows = bytearray()
        self._files = [io.BytesIO() for _ in self._sources]
        self._encoders = [
            Encoder(file, source, round(robot.rate_hz), crf=None)
            for file, source in zip(self._files, self._sources, strict=True)
        ]

    def on_step(self, step: Step) -> None:
        self._rows += self._format.pack(step)
        self._texts.append(Texts(step.instruction, self._extras.pack(step.extras), as_texts(step.surprise)))
        for encoder, source in zip(self._encoders, self._sources, strict=True):
            encoder.add(video_frame(step, source))

    def on_episode_end(self, episode: EpisodeResult, error: BaseException | None) -> None:
        if error is not None:
            return
        videos = []
        for encoder, file in zip(self._encoders, self._files, strict=True):
            encoder.finish()
            videos.append(Encoded(file.getvalue(), encoder.histogram, encoder.repeats))
        self.encoded = EncodedEpisode(episode.instruction, bytes(self._rows), videos, self._texts)


class EncodedStore:
    """The dataset in `root`, started or continued, and held until `close`."""

    def __init__(self, root: Path, spec: RobotSpec) -> None:
        self._root, self._is_sound = root, True
        with self._writing(), ExitStack() as stack:
            stack.enter_context(claim(root, spec, resume=True))
            self._writer = Writer(root, spec)
            self._claim = stack.pop_all()

    @property
    def results(self) -> list[str]:
        """Each stored episode's result, as JSON."""
        return self._writer.results

    def add(self, episode: EncodedEpisode, result: str) -> None:
        with self._writing():
            self._writer.add_encoded(episode.rows, episode.videos, episode.texts)
            self._writer.commit(episode.instruction, result)

    def close(self) -> None:
        with self._claim:
            if self._is_sound:
                with self._writing():
                    self._writer.finish()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._is_sound = False  # A writer that was cut short must not be used again.
        try:
            yield
        except OSError as error:
            raise RecordingFault(
                f"Recording into {self._root} failed: {error}. "
                f"The stored episodes are safe, and {argument('resume', True)} continues after them."
            ) from error
        self._is_sound = True
