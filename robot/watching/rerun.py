"""A rollout in Rerun's viewer, or in one of its recordings."""

import logging
import math
import os
import sys
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import ConfigError, quoted
from policyloop.robot.readings import curves, is_picture
from policyloop.robot.spec import Array, Image, RobotSpec, names
from policyloop.robot.step import Step
from policyloop.robot.watching.view import Drawing, View

log = logging.getLogger(__name__)
_BACKLOG_BYTES, _TICK_BYTES = 256 * 2**20, 4096
_JPEG_QUALITY = 80
_COLOURS = {"measured": (80, 160, 255), "sent": (255, 160, 40), "chunk": (150, 150, 150)}


class _Tick(NamedTuple):
    seconds: float
    """Of rolling out. Pauses, and the time between episodes, do not count."""
    numbers: dict[tuple[str, ...], float]
    images: dict[str, Image]
    depths: dict[str, Array]
    chunk: Array | None
    """The actions from the next tick on, if a new chunk has just begun."""
    note: str


class RerunView(View):
    """With `file`, it saves a recording and opens no window. It never replaces a file."""

    def __init__(self, file: str | None = None) -> None:
        if find_spec("rerun") is None:
            raise ModuleNotFoundError(name="rerun")
        self._file = None if file is None else Path(file).expanduser()
        self._ticks, self._chunk, self._note = 0, -1, ""

    def attach(self, loop: ControlLoop) -> None:
        self._loop, robot = loop, loop.spec
        if self._child is not None:
            return
        if self._file is not None:
            self._file = _unused(self._file)
        elif sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ):
            raise ConfigError("There is no screen for Rerun. Save a recording with watch.file=run.rrd.")
        pixels = sum(3 * camera.height * camera.width for camera in robot.cameras)
        size = _TICK_BYTES + pixels + sum(4 * math.prod(sensor.shape) for sensor in robot.sensors)
        setup = robot, self._file, loop.controller.monitor is not None
        self._start(__name__, setup, backlog=max(2, _BACKLOG_BYTES // size))

    def on_episode_start(self, robot: RobotSpec, episode: EpisodeResult) -> None:
        self._chunk, self._note = -1, f"Seed {episode.seed}: {episode.instruction}"

    def on_step(self, step: Step) -> None:
        if not self._is_open:
            return
        robot, seen = self._loop.spec, step.observation
        numbers: dict[tuple[str, ...], float] = {}
        for line, channels, values in (
            ("measured", robot.state, seen.state),
            ("sent", robot.action, step.sent),
        ):
            numbers |= {("joints", c.name, line): v for c, v in zip(channels, values.tolist(), strict=True)}
        numbers |= {
            ("monitor", "score"): step.monitor_score,
            ("monitor", "threshold"): step.monitor_threshold,
        }
        numbers |= {("loop", flag): getattr(step, flag) for flag in ("stalled", "clipped", "intervention")}
        for sensor in (sensor for sensor in robot.sensors if not is_picture(sensor)):
            found = curves(seen.sensors[sensor.name], sensor.kind).items()
            numbers |= {("sensors", sensor.name, key): value for key, value in found if value is not None}
        depths = {each.name: seen.sensors[each.name] for each in robot.sensors if each.kind == "depth"}
        notes = [self._note, step.alarm_cause and f"Alarm, {step.alarm_cause}", step.success and "Success"]
        note, self._note = ". ".join(str(note) for note in notes if note), ""
        self._post(
            _Tick(self._ticks * robot.period_s, numbers, dict(seen.images), depths, self._new_chunk(), note)
        )
        self._ticks += 1

    def close(self) -> None:
        was_open = self._child is not None
        super().close()
        if was_open and self._dropped:
            log.warning(f"Rerun fell behind, and lacks {self._dropped} of {self._ticks} ticks.")
        if was_open and self._file is not None and self._ticks:
            log.info(f"Watch it: rerun {quoted(self._file)}")
        elif was_open and self._file is not None:
            self._file.unlink()

    def _new_chunk(self) -> Array | None:
        """Subscribers hear of a step one tick late, when the scheduler has moved on to the newest one."""
        newest = self._loop.newest_step
        if newest is None or newest.chunk in (-1, self._chunk):
            return None
        self._chunk = newest.chunk
        return np.vstack([newest.requested, self._loop.controller.scheduler.timeline.upcoming()])


def _unused(path: Path) -> Path:
    numbered = (path if n == 1 else path.with_stem(f"{path.stem}-{n}") for n in count(1))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (path := next(each for each in numbered if not each.exists())).touch()
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot write the recording {path}: {error}.") from error
    return path


def _draw(drawing: Drawing) -> None:
    os.environ.setdefault("RUST_LOG", "error")
    import rerun as rr  # It takes a second, which only this process need spend.

    robot, file, is_monitored = drawing.setup
    stream, layout = rr.RecordingStream("policyloop"), _layout(rr, robot, is_monitored)
    if file is None:
        viewer = Path(str(find_spec("rerun_cli").origin)).with_name("rerun")  # type: ignore[union-attr]
        rr.spawn(recording=stream, hide_welcome_screen=True, executable_path=str(viewer))
    else:
        stream.save(file)
    stream.send_blueprint(layout)
    for line in ("measured", "sent"):
        _style_line(rr, stream, robot, line, line)
    _flush(stream)  # So that a viewer that did not start is found out before anything moves.
    ends_s: list[float] = []
    for tick in drawing.messages():
        stream.set_time("time", duration=tick.seconds)
        for path, number in tick.numbers.items():
            if not math.isnan(number):
                stream.log(list(path), rr.Scalars(float(number)))
        for name, image in tick.images.items():
            stream.log(["cameras", name], rr.Image(image).compress(_JPEG_QUALITY))
        for name, depth in tick.depths.items():
            stream.log(["depth", name], rr.DepthImage(depth))
        if tick.note:
            stream.log("events", rr.TextLog(tick.note))
        if tick.chunk is not None:
            _draw_chunk(rr, stream, robot, tick, ends_s)
    _flush(stream)
    stream.disconnect()


def _flush(stream: Any) -> None:
    try:
        stream.flush()
    except RuntimeError as error:
        print(f"Rerun did not take all that it was sent: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # Its own shutdown would try again for seconds.


def _style_line(rr: Any, stream: Any, robot: RobotSpec, line: str, kind: str) -> None:
    for joint in {*names(robot.state), *names(robot.action)}:
        stream.log(["joints", joint, line], rr.SeriesLines(colors=_COLOURS[kind], names=kind), static=True)


def _draw_chunk(rr: Any, stream: Any, robot: RobotSpec, tick: _Tick, ends_s: list[float]) -> None:
    """It lies ahead of the cursor. A last value of NaN parts it from the next chunk on its line.

    `ends_s` has the end of each line's last chunk, since Rerun would average two that overlap on one line.
    """
    assert tick.chunk is not None
    free = next((at for at, end_s in enumerate(ends_s) if end_s < tick.seconds), len(ends_s))
    line = f"chunk{free}"
    if free == len(ends_s):
        _style_line(rr, stream, robot, line, "chunk")
    ends_s[free : free + 1] = [tick.seconds + robot.period_s * (len(tick.chunk) + 1)]
    times = [
        rr.TimeColumn("time", duration=tick.seconds + robot.period_s * np.arange(1, len(tick.chunk) + 2))
    ]
    for channel, values in zip(robot.action, tick.chunk.T, strict=True):
        columns = rr.Scalars.columns(scalars=np.append(values, np.nan))
        stream.send_columns(_path(rr, "joints", channel.name, line), times, columns)


def _layout(rr: Any, robot: RobotSpec, is_monitored: bool) -> Any:
    views = rr.blueprint
    around = views.VisibleTimeRange(
        "time",
        start=views.TimeRangeBoundary.cursor_relative(seconds=-4),
        end=views.TimeRangeBoundary.cursor_relative(seconds=1.5),
    )

    def plot(*path: str) -> Any:
        return views.TimeSeriesView(origin=_path(rr, *path), name=path[-1], time_ranges=around)

    pictures = [("cameras", camera.name) for camera in robot.cameras]
    pictures += [("depth", sensor.name) for sensor in robot.sensors if sensor.kind == "depth"]
    top = [views.Spatial2DView(origin=_path(rr, *path), name=path[1]) for path in pictures]
    plots = [plot("joints", name) for name in dict.fromkeys([*names(robot.state), *names(robot.action)])]
    plots += [plot("sensors", sensor.name) for sensor in robot.sensors if not is_picture(sensor)]
    plots += [plot("monitor")] * is_monitored + [plot("loop")]
    rows = views.Horizontal(*top, views.TextLogView(origin="events")), views.Grid(*plots)
    return views.Blueprint(views.Vertical(*rows, row_shares=[1, 2]), collapse_panels=True)


def _path(rr: Any, *parts: str) -> str:
    """A user's name may hold a slash or a space."""
    return str(rr.new_entity_path(list(parts)))


if __name__ == "__main__":
    _draw(Drawing())
