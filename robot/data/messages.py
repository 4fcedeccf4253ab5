"""What a recorder and its writer process tell each other.

Orders go over ZeroMQ, whose own thread moves images without the GIL. Reports come back as JSON over the
child's connection, whose end also tells either side that the other has died.
"""

from msgspec import Struct

from policyloop.robot.spec import RobotSpec

VERSION = 3


class Setup(Struct):
    """The first message to the writer."""

    spec: RobotSpec
    resume: bool
    video_crf: int | None
    save_every_s: float | None = None
    """None unless the recording is in real time. Then the writer also reports its `Progress`."""
    version: int = VERSION


class Add(Struct, tag=True):
    """Comes after one ZeroMQ frame for each camera."""

    row: bytes


class SoFar(Struct, tag=True):
    """Makes the episode durable if it comes before its first tick. The latest is stored with each save."""

    instruction: str
    result: str


class Commit(Struct, tag=True):
    instruction: str
    result: str


class Discard(Struct, tag=True):
    pass


class Close(Struct, tag=True):
    pass


Order = Add | SoFar | Commit | Discard | Close


class Listening(Struct, tag=True):
    address: str


class Ready(Struct, tag=True):
    """The first order has arrived, and the socket's file is gone."""


class Stored(Struct, tag=True):
    results: list[str]


class Progress(Struct, tag=True):
    """Counts of ticks since the writer started."""

    encoded: int = 0
    settled: int = 0
    """Those that are on disk, or were discarded."""


class Closed(Struct, tag=True):
    pass


class Failed(Struct, tag=True):
    message: str
    is_bad_input: bool


Report = Listening | Ready | Stored | Progress | Closed | Failed
