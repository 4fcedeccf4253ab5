"""All that a physical backend senses besides its joints: cameras, and a twin's pictures and outcome."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from policyloop.hw.cameras.capture import Capture, Frame
from policyloop.hw.cameras.matching import Matcher
from policyloop.hw.cameras.settings import TIMEOUT_S, read_cameras, require_latency
from policyloop.robot.backend import Observation
from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.spec import Array, Camera, names, require_positive
from policyloop.robot.transport.feed import FeedClient, feed_path

log = logging.getLogger(__name__)


class Surroundings:
    """`cameras` maps names to paths or to `CameraSettings` keys. `feed` is the path of a twin's feed.

    With neither, the feed beside `port` is used if there is one. `latency_ms` is that of the joint readings.
    """

    def __init__(
        self,
        cameras: Mapping[str, Any] | None,
        feed: str | None,
        rate_hz: float,
        port: str | None = None,
        latency_ms: float = 0.0,
    ) -> None:
        require_positive("rate_hz", rate_hz)
        require_latency("latency_ms", latency_ms)
        settings = read_cameras(cameras)
        if not settings and not feed and port and feed_path(port).expanduser().exists():
            feed = str(feed_path(port))
            log.info("Taking the cameras and the task's outcome from the twin's feed at %s.", feed)
        self._latency_ns = round(latency_ms * 1e6)
        delayed = latency_ms or any(camera.latency_ms for camera in settings.values())
        self._matcher = Matcher() if delayed else None
        self._feed_path = feed
        with ExitStack() as opened:
            self._feed = FeedClient(feed) if feed else None
            if self._feed:
                opened.callback(self._feed.close)
            fed = self._feed.cameras if self._feed else ()
            if twice := set(settings) & set(names(fed)):
                raise ConfigError(f"The feed at {feed} has a camera '{min(twice)}' too. Rename yours.")
            self._captures = []
            for name, camera in settings.items():
                self._captures.append(Capture(name, camera))
                opened.callback(self._captures[-1].close)
            # All are running by now, so cameras that starve each other of bandwidth are found.
            self.cameras: tuple[Camera, ...] = (*fed, *(each.verify(rate_hz) for each in self._captures))
            self._opened = opened.pop_all()
        self.unattended = self._feed is not None
        self.instruction: str = self._feed.instruction if self._feed else ""
        self.max_ticks: int | None = self._feed.max_ticks if self._feed else None
        self.details: Mapping[str, str] = ({"feed": str(feed)} if feed else {}) | {
            key: value for each in self._captures for key, value in each.details.items()
        }

    def observe(self, state: Array, capture_ns: int) -> Observation:
        """The joints' `state`, read at `capture_ns`, with the pictures that belong to it."""
        fed, success = self._fed()
        histories = {**fed, **{each.name: each.frames() for each in self._captures}}
        state_ns, newest = capture_ns - self._latency_ns, state
        if self._matcher:
            state, state_ns, frames = self._matcher.match(state, state_ns, histories)
        else:
            frames = {name: history[-1] for name, history in histories.items()}
        image_ns = {name: frame.capture_ns for name, frame in frames.items()}
        images = {name: frame.image for name, frame in frames.items()}
        return Observation(
            state,
            images,
            min([state_ns, *image_ns.values()]),
            success,
            image_ns=image_ns,
            state_ns=state_ns,
            newest_state=newest,
        )

    def reset(self, seed: int) -> None:
        for each in self._captures:
            each.rewind()
        if self._feed:
            self._feed.reset(seed)

    def counts(self) -> Mapping[str, int]:
        return {f"failed_reads_of_camera_{each.name}": each.failed_reads for each in self._captures}

    def close(self) -> None:
        self._opened.close()

    def _fed(self) -> tuple[Mapping[str, Sequence[Frame]], bool | None]:
        if self._feed is None:
            return {}, None
        view, now_ns = self._feed.latest(), time.monotonic_ns()
        if (silent_s := (now_ns - view.capture_ns) / 1e9) > TIMEOUT_S:
            frozen = [
                repr(name) for name, at_ns in view.camera_ns.items() if now_ns - at_ns > TIMEOUT_S * 1e9
            ]
            what = f"Camera {' and '.join(frozen)} of the feed" if frozen else "The feed"
            raise BackendFault(
                f"{what} at {self._feed_path} has given no frame for {silent_s:.1f} s. "
                "The twin is frozen, overloaded or gone."
            )
        return {
            name: [Frame(view.camera_ns[name], image)] for name, image in view.images.items()
        }, view.success
