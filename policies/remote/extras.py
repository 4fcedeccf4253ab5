"""The other values in a foreign server's reply, as a policy's extra values."""

import logging
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from policyloop.robot.errors import PolicyFault
from policyloop.robot.policy import Prediction, split_prediction
from policyloop.robot.spec import Array
from policyloop.robot.transport.foreign.packing import is_numbers

log = logging.getLogger(__name__)


def with_extras(chunk: Array, values: Mapping[Any, Any], server: str) -> Prediction:
    """Nested maps get dotted names. A value that cannot be recorded is no reason to stop the robot."""
    extras: dict[str, Any] = {}
    for name, value in _flattened(values):
        try:
            is_plain = isinstance(value, str) or is_numbers(value)
            extra = split_prediction({"actions": chunk, name: value})[1] if is_plain else {}
        except (PolicyFault, ValueError):  # It is too large, or its lists are ragged.
            extra = {}
        extras |= extra
        if not extra:
            _warn_once(server, name[:80])
    return {"actions": chunk, **extras} if extras else chunk


def _flattened(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


@cache
def _warn_once(server: str, name: str) -> None:
    log.warning("%s sends %r, which is not recorded: it is no text, number or small array.", server, name)
