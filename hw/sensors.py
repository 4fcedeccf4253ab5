"""All that a physical backend senses besides its joints: cameras, and a twin's images and outcome.

Readings with different delays are aligned by UMI's latency matching (Chi et al., 2024, arXiv 2402.10329).
"""

import logging
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from policyloop.hw.cameras import TIMEOUT_S, Capture, Frame, read_cameras, require_latency
from policyloop.robot.backend import Observation
from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.spec import Array, Camera, Sensor, names, require_positive
from policyloop.robot.transport.feed import FeedClient, feed_path

log = logging.getLogger(__name__)

LONGEST_WAIT_NS = 250_000_000
"""A device further behind than this is frozen, not slow, and the others are not held back for it."""


class Sensors:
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
        if not settings and not feed and port and feed_path(port).expanduser().is_socket():
            feed = str(feed_path(port))
            log.info("Taking the cameras and the task's outcome from the twin's feed at %s.", feed)
        self._latency_ns = round(latency_ms * 1e6)
        delayed = latency_ms or any(camera.latency_ms for camera in settings.values())
        self._matcher = LatencyMatcher() if delayed else None
        self._feed_path = feed
        with ExitStack() as opened:
            self._feed = FeedClient(feed) if feed else None
            if self._feed:
                opened.callback(self._feed.close)
            # A twin that is a ROS 2 robot has its cameras on topics too.
            on_topics = [name for name, camera in settings.items() if camera.topic]
            from_feed = (
                [each for each in self._feed.cameras if each.name not in on_topics] if self._feed else []
            )
            if twice := set(settings) & set(names(from_feed)):
                raise ConfigError(f"The feed at {feed} has a camera '{min(twice)}' too. Rename yours.")
            self._captures = []
            for name, camera in settings.items():
                self._captures.append(Capture(name, camera))
                opened.callback(self._captures[-1].close)
            # All are running by now, so cameras that starve each other of bandwidth are found.
            self.cameras: tuple[Camera, ...] = (
                *from_feed,
                *(each.verify(rate_hz) for each in self._captures),
            )
            self.depths = tuple(
                Sensor(each.name, "depth", depth.shape, unit="m")
                for each in self._captures
                if (depth := each.frames()[-1].depth) is not None
            )
            self._opened = opened.pop_all()
        self.unattended = self._feed is not None and not self._feed.attended
        self.instruction: str = self._feed.instruction if self._feed else ""
        self.max_ticks: int | None = self._feed.max_ticks if self._feed else None
        self.details: Mapping[str, str] = ({"feed": str(feed)} if feed else {}) | {
            key: value for each in self._captures for key, value in each.details.items()
        }

    def observe(self, state: Array, capture_ns: int) -> Observation:
        """The joints' `state`, read at `capture_ns`, with the images that belong to it."""
        from_feed, success = self._read_feed()
        histories = {**from_feed, **{each.name: each.frames() for each in self._captures}}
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
            sensors={name: frame.depth for name, frame in frames.items() if frame.depth is not None},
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

    def _read_feed(self) -> tuple[Mapping[str, Sequence[Frame]], bool | None]:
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


class LatencyMatcher:
    """Keeps a short history of joint states, to look up the one that a late image shows."""

    def __init__(self) -> None:
        self._states: deque[tuple[int, Array]] = deque()

    def match(
        self, state: Array, state_ns: int, histories: Mapping[str, Sequence[Frame]]
    ) -> tuple[Array, int, dict[str, Frame]]:
        """The state, its time and each camera's frame, at the newest instant that all have reported."""
        self._states.append((state_ns, state))
        while self._states[0][0] < state_ns - 2 * LONGEST_WAIT_NS:
            self._states.popleft()
        newest = [state_ns, *(frames[-1].capture_ns for frames in histories.values())]
        instant_ns = min(stamp for stamp in newest if stamp >= state_ns - LONGEST_WAIT_NS)
        nearest = {
            name: min(frames, key=lambda frame: abs(frame.capture_ns - instant_ns))
            for name, frames in histories.items()
        }
        return self._state_at(instant_ns), max(instant_ns, self._states[0][0]), nearest

    def _state_at(self, instant_ns: int) -> Array:
        offsets_ns = [stamp - instant_ns for stamp, _ in self._states]
        states = np.array([state for _, state in self._states])
        return np.array([np.interp(0, offsets_ns, joint) for joint in states.T], dtype=states.dtype)
