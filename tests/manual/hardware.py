"""The manual's arms and cameras, as twins and video files under `dev/`, and the person beside them."""

import shutil
from contextlib import contextmanager

import av
import numpy as np

from tests.twins import running_twin

_IDS = {"my_follower": "ttyACM0", "my_left": "ttyACM0", "my_right": "ttyACM1"}
_CAMERAS = ("usb-Example_Cam-video-index0", "usb-Other_Cam-video-index0")
_AT_A_STOP_S = 1

OPERATOR = {
    "[y/N]": lambda terminal: "y\n",
    "press Enter to start": lambda terminal: "\n",
    "How did it go?": lambda terminal: "s",
    "Aim the cameras": lambda terminal: "\n",
    "Torque will go off": lambda terminal: "\n",
}


@contextmanager
def plugged_in(home):
    """Yields the answers to `policyloop calibrate`, which move the arms by hand."""
    dev, known = home / "dev", home / ".cache/huggingface/lerobot/calibration/robots/so_follower"
    for folder in (dev / "v4l/by-id", dev / "serial/by-id", known):
        folder.mkdir(parents=True)
    for shade, name in enumerate(_CAMERAS):
        _film(dev / "v4l/by-id" / name, shade)
    with (
        running_twin(port=dev / "ttyACM0") as first,
        running_twin(port=dev / "ttyACM1", leader=True) as second,
    ):
        for name, port in _IDS.items():
            shutil.copy(dev / f"{port}.json", known / f"{name}.json")
        for twin in (first, second):  # A real arm comes with neither.
            twin.calibration.unlink()
            twin.feed.unlink()

        def moving(*places):
            def answer(terminal):
                for place in places:
                    (first if first.port in terminal.command else second).move("all", place)
                    terminal.idle(_AT_A_STOP_S)
                return "\n"

            return answer

        yield {
            "in the middle of its range": moving("middle"),
            "of its stops": moving("low", "high", "middle"),
        }


def _film(path, shade):
    """A second of a bar that crosses the picture."""
    with av.open(str(path), "w", format="avi") as file:
        stream = file.add_stream("mpeg4", rate=30, width=640, height=480)
        for number in range(30):
            image = np.full((480, 640, 3), 60 + 80 * shade, np.uint8)
            image[:, 20 * number : 20 * number + 40] = 255
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        file.mux(stream.encode())
