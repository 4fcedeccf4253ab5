"""Checks that requests and chunks are what the policy's spec promised."""

from policyloop.robot.spec import Array, PolicySpec
from policyloop.robot.transport.messages import PastFrame, Plan, WireError


def check_request(request: Plan, spec: PolicySpec) -> None:
    """From the header alone, so that nothing is copied or decoded for a request that does not fit."""
    if len(request.history) != len(spec.history):
        raise WireError(f"the history has {len(request.history)} frames, not {len(spec.history)}")
    for state in (request.state, *(frame.state for frame in request.history)):
        if state.shape != (len(spec.state),):
            raise WireError(f"a state has the shape {state.shape}, not ({len(spec.state)},)")
    for frame in request.history:
        _check_images(frame, spec)
    if request.method != "plain" and request.method not in spec.methods:
        raise WireError(f"the method '{request.method}' is not one of {', '.join(('plain', *spec.methods))}")
    if request.committed is not None and request.committed.shape[1:] != (len(spec.action),):
        raise WireError(f"committed has the shape {request.committed.shape}, not (rows, {len(spec.action)})")


def check_chunk(chunk: Array, spec: PolicySpec) -> None:
    """Values are not looked at: the safety stage is the one place that judges them."""
    if chunk.dtype.kind not in "iuf":
        raise WireError(f"the chunk has the dtype {chunk.dtype}, not an integer or floating-point one")
    if chunk.shape[1:] != (len(spec.action),) or not 1 <= len(chunk) <= spec.chunk_rows:
        rows = "one or more" if spec.rows_vary else f"1 to {spec.chunk_rows}"
        raise WireError(
            f"the chunk has the shape {chunk.shape}, not {rows} rows by {len(spec.action)} columns"
        )


def _check_images(frame: PastFrame, spec: PolicySpec) -> None:
    shapes = {camera.name: (camera.height, camera.width, 3) for camera in spec.cameras}
    for name, image in frame.images.items():
        if name not in shapes:
            raise WireError(f"the camera '{name}' is not one of the policy's: {', '.join(shapes) or 'none'}")
        if image.shape != shapes[name] or image.dtype != "uint8":
            raise WireError(f"the image '{name}' is {image.dtype} {image.shape}, not uint8 {shapes[name]}")
