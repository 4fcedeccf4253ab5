"""The real SDK, playing back what its own recorder wrote of a software device."""

import time
from contextlib import closing

import numpy as np
import pyrealsense2 as rs
import pytest

from policyloop import ConfigError, Sensor
from policyloop.hw.sensors import Sensors

COLOUR = np.tile(np.array([200, 100, 10], np.uint8), (48, 64, 1))
DEPTH = np.full((24, 32), 500, np.uint16)
"""Half the size, so that only aligning it gives the colour's."""


def add_stream(sensor, kind, form, pixels, uid):
    intrinsics, stream = rs.intrinsics(), rs.video_stream()
    intrinsics.height, intrinsics.width = stream.height, stream.width = pixels.shape[:2]
    intrinsics.fx = intrinsics.fy = stream.width
    intrinsics.ppx, intrinsics.ppy = stream.width / 2, stream.height / 2
    stream.type, stream.fmt, stream.uid, stream.index, stream.fps = kind, form, uid, 0, 30
    stream.bpp, stream.intrinsics = pixels[0, 0].nbytes, intrinsics
    return sensor.add_video_stream(stream).as_video_stream_profile()


def record(path):
    device = rs.software_device()
    colour, depth = device.add_sensor("RGB Camera"), device.add_sensor("Stereo Module")
    streams = [
        (colour, add_stream(colour, rs.stream.color, rs.format.rgb8, COLOUR, 1), COLOUR),
        (depth, add_stream(depth, rs.stream.depth, rs.format.z16, DEPTH, 2), DEPTH),
    ]
    depth.add_read_only_option(rs.option.depth_units, 0.002)
    same_place = rs.extrinsics()
    same_place.rotation, same_place.translation = np.eye(3).ravel().tolist(), [0, 0, 0]
    streams[1][1].register_extrinsics_to(streams[0][1], same_place)
    recorder = rs.recorder(str(path), device)
    for sensor, profile, _ in streams:
        sensor.open(profile)
        sensor.start(lambda frame: None)
    for number in range(40):
        for sensor, profile, pixels in streams:
            frame = rs.software_video_frame()
            frame.bpp, frame.stride, frame.profile = pixels[0, 0].nbytes, pixels[0].nbytes, profile
            frame.pixels, frame.frame_number, frame.timestamp = pixels, number, 1000 * number / 30
            frame.domain, frame.depth_units = rs.timestamp_domain.hardware_clock, 0.002
            sensor.on_video_frame(frame)
        time.sleep(1 / 30)
    for sensor, _, _ in streams:
        sensor.stop()
        sensor.close()
    del recorder


@pytest.mark.slow
def test_colour_and_aligned_depth_in_metres(tmp_path):
    record(path := tmp_path / "scene.db3")
    camera = {"path": str(path), "depth": True, "rotate": 90, "timeout_s": 60}
    with closing(Sensors({"wrist": camera}, None, 30)) as sensors:
        seen = sensors.observe(np.zeros(1), time.monotonic_ns())
    assert sensors.depths == (Sensor("wrist", "depth", (64, 48), unit="m"),)
    np.testing.assert_array_equal(seen.images["wrist"], np.rot90(COLOUR))
    assert seen.sensors["wrist"].dtype == np.float32
    np.testing.assert_allclose(seen.sensors["wrist"][8:-8, 8:-8], 1.0)


@pytest.mark.parametrize(
    ("camera", "message"),
    [
        ({"path": "/dev/null", "depth": True}, "true for a RealSense"),
        ({"serial": 123, "path": "/dev/null"}, "Give one of"),
    ],
)
def test_a_camera_that_cannot_be_meant_is_refused(camera, message):
    with pytest.raises(ConfigError, match=message):
        Sensors({"wrist": camera}, None, 30)
