import logging
import time
from contextlib import closing

import cv2
import numpy as np
import pytest

from policyloop.hw.cameras import CameraSettings, DeviceSource, Frame
from policyloop.hw.sensors import LatencyMatcher, Sensors
from policyloop.robot.config.compose import compose, to_plain
from policyloop.robot.errors import BackendFault, ConfigError
from tests.hw.videos import live_camera, number_of, picture, write_video
from tests.twins import running_twin, wait_until

MS = 1_000_000


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "видео 1.mkv")


def cameras(**given):
    return closing(Sensors(given, None, 30))


def look(sensors):
    return sensors.observe(np.zeros(2), time.monotonic_ns())


def look_until_fault(sensors):
    """The last observation before the fault, and the fault's message."""
    seen = []
    with pytest.raises(BackendFault) as fault:
        wait_until(lambda: seen.append(look(sensors)))
    return seen[-1], str(fault.value)


@pytest.mark.parametrize(("rotate", "turns"), [(0, 0), ("90", -1), (180.0, 2), (270, 1)])
def test_pictures_are_rgb_and_turned_clockwise(video, rotate, turns):
    with cameras(
        front={"path": video, "rotate": rotate, "width": "64", "height": 48.0, "timeout_s": 60}
    ) as sensors:
        seen = look(sensors)
        upright = np.rot90(seen.images["front"], -turns)
        assert np.array_equal(upright, picture(number_of(upright)))
        assert seen.images["front"].shape == (sensors.cameras[0].height, sensors.cameras[0].width, 3)
        assert seen.capture_ns == seen.image_ns["front"]
        assert not sensors.unattended


def test_a_video_is_paced_and_loops(tmp_path):
    began_ns, numbers = time.monotonic_ns(), [0]
    with cameras(front={"path": write_video(tmp_path / "a.mkv", 10), "timeout_s": 60}) as sensors:
        sensors.reset(0)

        def wrapped():
            numbers.append(number_of(look(sensors).images["front"]))
            return numbers[-1] < numbers[-2] > 3

        wait_until(wrapped)
        assert time.monotonic_ns() - began_ns >= 10 * 33 * MS


@pytest.mark.slow
def test_a_video_that_does_not_loop_lasts_for_one_episode_each_time(tmp_path):
    with cameras(
        front={"path": write_video(tmp_path / "a.mkv", 12), "loop": False, "timeout_s": 60}
    ) as sensors:
        time.sleep(0.5)  # It must not be used up before the episode starts.
        look(sensors)
        for _ in range(2):
            sensors.reset(0)
            assert "ended. Set loop=true" in look_until_fault(sensors)[1]


@pytest.mark.slow
def test_a_frozen_camera_ages_the_observation_and_then_stops_the_run(tmp_path):
    path = tmp_path / "camera"
    with live_camera(path) as frozen, cameras(wrist=str(path)) as sensors:
        frozen.set()
        last, message = look_until_fault(sensors)
        assert time.monotonic_ns() - last.capture_ns > 900 * MS
        assert "Camera 'wrist'" in message and "no frame for" in message and "cable" in message
        frozen.clear()


def test_a_camera_slower_than_declared_is_refused(tmp_path):
    with live_camera(tmp_path / "camera"), pytest.raises(ConfigError, match="frames a second, not 9000"):
        cameras(front={"path": tmp_path / "camera", "fps": 9000})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"width": 640, "height": 480}, "gives 64x48 pixels, not 640x480"),
        ({"fps": 60}, "gives 30.0 frames a second, not 60"),
        ({"widht": 64}, "Did you mean 'width'"),
        ({"fps": float("nan")}, "fps must be a positive"),
        ({"timeout_s": 0}, "timeout_s must be a positive"),
        ({"latency_ms": -1}, "latency_ms must be from 0"),
        ({"latency_ms": float("nan")}, "latency_ms must be from 0"),
        ({"rotate": 45}, "rotate must be"),
        ({"fourcc": "MJPEG"}, "four letters"),
        ({"width": "wide"}, "`width`"),
        ({"path": __file__}, "It is no video"),
    ],
)
def test_bad_settings_name_the_camera(video, keys, message):
    with pytest.raises(ConfigError, match=f"Camera 'front'.*{message}"):
        cameras(front={"path": video, **keys})


def test_devices_are_listed_told_apart_and_better_named_than_numbered(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("policyloop.hw.cameras.DEVICES", tmp_path)
    monkeypatch.setattr(logging.getLogger("policyloop"), "propagate", True)
    stable = tmp_path / "v4l/by-id/usb-Cam-video-index0"
    stable.parent.mkdir(parents=True)
    stable.symlink_to(tmp_path / "video0")
    with live_camera(tmp_path / "video0"):
        with pytest.raises(ConfigError, match=r"no camera or video at .*video2\. .*usb-Cam-video-index0"):
            cameras(front=2)
        with pytest.raises(ConfigError, match="'front' and 'wrist' are the same device"):
            cameras(front=str(stable), wrist=0)
        assert not caplog.text
        with cameras(front=0) as sensors:
            assert sensors.cameras[0].width == 64 and "can swap" in caplog.text


def test_readings_are_matched_to_the_slowest_camera():
    """Each state and each picture holds its own true time in milliseconds."""
    matcher = LatencyMatcher()
    for now in range(1000, 1400, 33):
        histories = {
            name: [Frame(at * MS, np.array(at)) for at in range(0, now - late, 20)][-16:]
            for name, late in {"slow": 130, "quick": 10}.items()
        }
        state, state_ns, frames = matcher.match(np.array([float(now)]), now * MS, histories)
    instant = histories["slow"][-1].image
    assert instant < now - 130
    assert (state[0], state_ns, frames["quick"].image) == (pytest.approx(instant), instant * MS, instant)
    state, _, frames = matcher.match(np.array([now + 300.0]), (now + 300) * MS, histories)
    assert state[0] == now + 300, "frozen cameras must not freeze the joints"


def test_declared_latency_is_taken_off_the_stamps(video):
    late = {"path": video, "latency_ms": 150, "timeout_s": 60}
    with cameras(slow=late, quick={"path": video, "timeout_s": 60}) as sensors:

        def matched():
            now_ns = time.monotonic_ns()
            seen = sensors.observe(np.array([now_ns / MS]), now_ns)
            assert seen.image_ns["slow"] <= time.monotonic_ns() - 150 * MS
            instants = [seen.state[0] * MS, *seen.image_ns.values()]
            return np.ptp(instants) < 20 * MS

        wait_until(matched)


@pytest.mark.slow
def test_a_twin_feed_is_found_beside_the_port_and_can_freeze():
    with (
        running_twin(cameras=("front", "wrist")) as twin,
        closing(Sensors({}, None, 30, twin.port)) as sensors,
    ):
        assert sensors.unattended and sensors.instruction and sensors.max_ticks
        sensors.reset(3)
        assert set(look(sensors).images) == set(look(sensors).image_ns) == {"front", "wrist"}
        twin.freeze("wrist")
        assert "'wrist' of the feed" in look_until_fault(sensors)[1]


def test_cameras_are_added_on_the_command_line():
    given = ["front=~/a b,ü.mp4", "side={path:/x,fps:15}", "side.rotate=90", "top.path=3", "top.width=64"]
    arguments = ["backend=widowx_ai", "backend.address=127.0.0.1", "policy=remote"]
    config = compose("run", [*arguments, *(f"backend.cameras.{key}" for key in given)])
    assert to_plain(config.backend.cameras) == {
        "front": "~/a b,ü.mp4",
        "side": {"path": "/x", "fps": 15, "rotate": 90},
        "top": {"path": "3", "width": 64},
    }


class Device:
    """Like a Video4Linux driver, it ignores a format that it lacks and picks the nearest width."""

    def __init__(self, widths):
        self._widths = {cv2.VideoWriter.fourcc(*name): offered for name, offered in widths.items()}
        self._format, self._width = next(iter(self._widths)), 640

    def isOpened(self):
        return True

    def set(self, key, value):
        if key == cv2.CAP_PROP_FOURCC and value in self._widths:
            self._format = value
        wanted = value if key == cv2.CAP_PROP_FRAME_WIDTH else self._width
        self._width = min(self._widths[self._format], key=lambda width: abs(width - wanted))

    def get(self, key):
        return float(self._format if key == cv2.CAP_PROP_FOURCC else self._width)


@pytest.mark.parametrize(
    ("widths", "keys", "chosen", "warns"),
    [
        ({"YUYV": [640], "MJPG": [640]}, {}, "MJPG", False),
        ({"YUYV": [640]}, {}, "YUYV", False),
        ({"YUYV": [320, 640], "MJPG": [640]}, {"width": 320}, "YUYV", False),
        ({"YUYV": [640], "MJPG": [640]}, {"fourcc": "yuyv"}, "YUYV", False),
        ({"YUYV": [640]}, {"fourcc": "MJPG"}, "YUYV", True),
    ],
)
def test_a_device_is_asked_for_mjpg_first(monkeypatch, caplog, widths, keys, chosen, warns):
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: Device(widths))
    source = DeviceSource("front", CameraSettings("/dev/null", **keys))
    assert (source.fourcc, source.video.get(cv2.CAP_PROP_FRAME_WIDTH)) == (chosen, keys.get("width", 640))
    assert ("gives YUYV, not MJPG" in caplog.text) == warns
