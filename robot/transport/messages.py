"""The header of every message, the protocol's limits, and checks against a policy's spec.

docs/protocol.md describes each field.
"""

from typing import Annotated

from msgspec import Meta, Struct

from policyloop.robot.spec import Array, PolicySpec, RobotSpec

VERSION = 1

MAX_MESSAGE_BYTES = 128 << 20
MAX_HEADER_BYTES = 1 << 20
MAX_ARRAYS = 1024
MAX_DIMENSIONS = 8
MAX_SECONDS = 1e9

Count = Annotated[int, Meta(ge=0)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]


class WireError(ValueError):
    """A message that breaks the protocol. `request_id` is 0 if it could not be read."""

    code = "malformed"
    request_id = 0


class VersionError(WireError):
    """A message in another version of the protocol."""

    code = "version"


class ArrayRef(Struct, omit_defaults=True):
    """Stands in a header for an array. Its bytes are in frame number `frame`, or at a `shared` offset."""

    dtype: str
    shape: Annotated[tuple[Count, ...], Meta(max_length=MAX_DIMENSIONS)]
    frame: int = 0
    shared: Annotated[int, Meta(ge=0, le=MAX_MESSAGE_BYTES)] | None = None
    jpeg: bool = False


class Offer(Struct):
    """Where a server on the same machine finds the client's shared memory."""

    pid: Count
    descriptor: Count
    nonce: Annotated[str, Meta(min_length=32, max_length=32)]
    port: int


class PastFrame(Struct):
    tick: int
    state: ArrayRef
    images: dict[str, ArrayRef] = {}
    sensors: dict[str, ArrayRef] = {}


class Message(Struct, kw_only=True, tag_field="type", tag=str.lower):
    """An answer repeats the id of its request."""

    policyloop: int = VERSION
    id: Count = 0


class Hello(Message, kw_only=True):
    token: Annotated[str, Meta(max_length=64)] = ""
    """Names the client across connections, so that its memory outlives a reconnection."""
    robot: RobotSpec | None = None
    """For a policy that adapts to it."""
    shared: Offer | None = None
    knows_sensors: bool = False
    """Whether the client reads a spec's `sensors`, and a channel's own `action_kind`."""


class Plan(Message, kw_only=True):
    """An inference request."""

    deadline_s: Seconds
    tick: int
    state: ArrayRef
    history: tuple[PastFrame, ...]
    seed: int = 0
    instruction: str = ""
    privileged: Annotated[dict[str, ArrayRef], Meta(max_length=MAX_ARRAYS)] = {}
    method: str = "plain"
    committed: ArrayRef | None = None
    delay: int = 0
    options: Annotated[dict[str, bool | int | float | str | ArrayRef], Meta(max_length=MAX_ARRAYS)] = {}
    realtime: bool = False
    batch: bool = False
    """A request that is not `realtime` may be batched all the same, and may wait for a fuller batch."""


class Reset(Message, kw_only=True):
    seed: int = 0


class Cancel(Message, kw_only=True):
    """Its id is that of the request to give up."""


class Status(Message, kw_only=True):
    pass


class Bye(Message, kw_only=True):
    pass


class Welcome(Message, kw_only=True):
    spec: PolicySpec | None
    """None if the policy adapts, and the hello showed no robot."""
    resumed: bool = False
    """Whether the server still had this client's memory."""
    shared: bool = False
    jpeg: bool = False


class Chunk(Message, kw_only=True):
    actions: ArrayRef
    queue_s: Seconds = 0.0
    model_s: Seconds = 0.0
    extras: Annotated[dict[str, bool | int | float | str | ArrayRef], Meta(max_length=MAX_ARRAYS)] = {}


class Done(Message, kw_only=True):
    pass


class Report(Message, kw_only=True):
    """What a server is doing."""

    policy: str
    clients: int
    queued: int
    """Requests waiting for the model."""
    busy_s: float | None
    """How long the model has worked on the present request. None when it is idle."""
    served: int
    """Chunks made since the server started."""


class Error(Message, kw_only=True):
    code: str
    message: str
    traceback: str = ""


ClientMessage = Hello | Plan | Reset | Cancel | Status | Bye
ServerMessage = Welcome | Chunk | Done | Report | Error


def check_request(request: Plan, spec: PolicySpec) -> None:
    """From the header alone, so that nothing is copied or decoded for a request that does not fit."""
    if len(request.history) != len(spec.history):
        raise WireError(f"the history has {len(request.history)} frames, not {len(spec.history)}")
    for state in (request.state, *(frame.state for frame in request.history)):
        if state.shape != (len(spec.state),):
            raise WireError(f"a state has the shape {state.shape}, not ({len(spec.state)},)")
    for frame in request.history:
        _check_images(frame, spec)
        _check_sensors(frame, spec)
    if request.method != "plain" and request.method not in spec.methods:
        raise WireError(f"the method '{request.method}' is not one of {', '.join(('plain', *spec.methods))}")
    if request.committed is not None and request.committed.shape[1:] != (len(spec.action),):
        raise WireError(
            f"committed has the shape {request.committed.shape}, not (actions, {len(spec.action)})"
        )


def check_chunk(chunk: Array, spec: PolicySpec) -> None:
    """Values are not looked at: the safety stage is the one place that judges them."""
    if chunk.dtype.kind not in "iuf":
        raise WireError(f"the chunk has the dtype {chunk.dtype}, not an integer or floating-point one")
    if chunk.shape[1:] != (len(spec.action),) or not 1 <= len(chunk) <= spec.chunk_rows:
        length = "one or more" if spec.rows_vary else f"1 to {spec.chunk_rows}"
        raise WireError(
            f"the chunk has the shape {chunk.shape}, not {length} actions of {len(spec.action)} values"
        )


def _check_images(frame: PastFrame, spec: PolicySpec) -> None:
    shapes = {camera.name: (camera.height, camera.width, 3) for camera in spec.cameras}
    for name, image in frame.images.items():
        if name not in shapes:
            raise WireError(f"the camera '{name}' is not one of the policy's: {', '.join(shapes) or 'none'}")
        if image.shape != shapes[name] or image.dtype != "uint8":
            raise WireError(f"the image '{name}' is {image.dtype} {image.shape}, not uint8 {shapes[name]}")


def _check_sensors(frame: PastFrame, spec: PolicySpec) -> None:
    forms = {sensor.name: (sensor.dtype, sensor.shape) for sensor in spec.sensors}
    for name, reading in frame.sensors.items():
        if name not in forms:
            raise WireError(f"the sensor '{name}' is not one of the policy's: {', '.join(forms) or 'none'}")
        if (reading.dtype, reading.shape) != forms[name]:
            raise WireError(f"the sensor '{name}' is {reading.dtype} {reading.shape}, not {forms[name]}")
