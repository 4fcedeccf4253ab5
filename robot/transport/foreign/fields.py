"""Taking values out of a decoded message, with errors that say what was there instead."""

from typing import Any

import numpy as np

from policyloop.robot.spec import Array
from policyloop.robot.transport.messages import WireError


def entry(message: object, *keys: str) -> Any:
    """The value under the first of `keys` that `message` has."""
    wanted = " or ".join(f"'{key}'" for key in keys)
    if not isinstance(message, dict):
        raise WireError(f"a map with {wanted} was expected, not a {type(message).__name__}")
    for key in keys:
        if key in message:
            return message[key]
    raise WireError(f"there is no {wanted}, only {list(message)!r:.300}")


def numbers(value: object, what: str) -> Array:
    """An array or nested lists, as finite float64."""
    try:
        array = np.asarray(value) if _only_numbers(value) else None
    except ValueError:  # The lists are ragged.
        array = None
    if array is None or array.dtype.kind not in "iuf":
        raise WireError(f"'{what}' is not an array of numbers")
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0].tolist()
        raise WireError(f"'{what}' holds {array[tuple(place)]} at {place}")
    return array.astype(np.float64)


def rows(value: object, what: str, width: int) -> Array:
    """One or more rows of `width`. A batch of one is unwrapped, and a vector is one row."""
    array = numbers(value, what)
    chunk = array[0] if array.ndim == 3 and len(array) == 1 else np.atleast_2d(array)
    if chunk.shape[1:] != (width,) or not len(chunk):
        raise WireError(f"'{what}' has the shape {array.shape}, not one or more rows by {width} columns")
    return chunk


def _only_numbers(value: object) -> bool:
    """Among text, NumPy would widen every item to the longest."""
    if isinstance(value, list):
        return all(map(_only_numbers, value))
    return isinstance(value, int | float | np.ndarray)
