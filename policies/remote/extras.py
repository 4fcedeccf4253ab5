"""The other values in a foreign server's reply, as a policy's extra values."""

from collections.abc import Mapping
from typing import Any

from policyloop.robot.policy import Prediction, split_prediction
from policyloop.robot.spec import Array


def with_extras(chunk: Array, values: Mapping[Any, Any], server: str) -> Prediction:
    _, extras = split_prediction({**values, "actions": chunk}, server)
    return {"actions": chunk, **extras} if extras else chunk
