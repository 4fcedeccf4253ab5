"""Checking the settings that people write for an arm or a camera: their types, and their units.

Degrees and percentages are refused where radians and openings are meant, since they would lift a limit.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.spec import OPENING

T = TypeVar("T", bound=msgspec.Struct)

MOST_RAD = 6.3
"""A little over one turn, so that 2 pi may be rounded up."""
_MOST_OPENING = 1.1
_MOST_SPEED = 20.0
"""Over three turns a second. An STS3215 without a load does less than one."""
_MOST_ACCELERATION = 1000.0


def parse(given: Any, kind: type[T], what: str) -> T:
    """The mapping `given` as a `kind`, taking "30" and 30.0 for 30. Errors start with `what`."""
    try:
        for key in given if isinstance(given, dict) else ():
            if key not in kind.__struct_fields__:
                raise unknown_name("key", key, kind.__struct_fields__)
        return msgspec.convert(given, kind, strict=False)
    except (msgspec.ValidationError, ConfigError) as error:
        raise ConfigError(f"{what}: {str(error).replace('`$.', '`').rstrip('.')}.") from error


def check_position(key: str, value: float | Sequence[float] | None, unit: str = "rad") -> None:
    """`key` names the setting and its joint. `value` is a position or a range, in `unit`."""
    _check(key, value, unit, _MOST_OPENING if unit == OPENING else MOST_RAD, "")


def check_rates(owner: str, speed: float | None, acceleration: float | None, unit: str = "rad") -> None:
    _check(f"max_speed of {owner}", speed, unit, _MOST_SPEED, " a second")
    _check(f"max_acceleration of {owner}", acceleration, unit, _MOST_ACCELERATION, " a second squared")


def _check(key: str, value: float | Sequence[float] | None, unit: str, most: float, per: str) -> None:
    if value is None or unit not in ("rad", OPENING):
        return
    numbers = value if isinstance(value, Sequence) else [value]
    if not any(most < abs(number) < math.inf for number in numbers):
        return

    def written(convert: Callable[[float], float]) -> str:
        text = ", ".join(f"{convert(number):.4g}" for number in numbers)
        return f"[{text}]" if isinstance(value, Sequence) else text

    if unit == OPENING:
        seems, wanted, fixed = "percent", f"openings{per} (0 is closed and 1 is open)", lambda x: x / 100
    else:
        seems, wanted, fixed = "degrees", f"radians{per}", math.radians
    raise ConfigError(
        f"{key} is {written(float)}, which looks like {seems}. Give it in {wanted}: {written(fixed)}."
    )
