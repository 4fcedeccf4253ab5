"""Video files, and a live camera made of a named pipe, both read by the real OpenCV."""

import os
import threading
from contextlib import contextmanager, suppress

import av
import cv2
import numpy as np


def picture(number):
    """48x64 and red, with a white top left corner. Its green counts the frames."""
    image = np.full((48, 64, 3), (200, 8 * (number % 30), 20), np.uint8)
    image[:16, :16] = 255
    return image


def number_of(image):
    return round(image[24:, 32:, 1].mean() / 8)


def write_video(path, frames=30, fps=30):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("ffv1", rate=fps, width=64, height=48, pix_fmt="bgr0")
        for number in range(frames):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture(number), "rgb24")))
        file.mux(stream.encode())
    return str(path)


@contextmanager
def live_camera(path, fps=50):
    """Streams into a pipe at `path`. Yields an event that freezes it while set."""
    os.mkfifo(path)
    frozen, done = threading.Event(), threading.Event()

    def stream():
        with suppress(BrokenPipeError), path.open("wb", buffering=0) as pipe:
            pipe.write(b"YUV4MPEG2 W64 H48 F%d:1 Ip A1:1 C420jpeg\n" % fps)
            number = 0
            while not done.wait(1 / fps):
                if not frozen.is_set():
                    number += 1
                    pipe.write(b"FRAME\n" + cv2.cvtColor(picture(number), cv2.COLOR_RGB2YUV_I420).tobytes())

    thread = threading.Thread(target=stream, daemon=True)
    thread.start()
    try:
        yield frozen
    finally:
        done.set()
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))  # Frees a writer that nobody listened to.
        thread.join(10)
