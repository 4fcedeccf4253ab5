"""Nested settings as people write them, turned into checked structs."""

from typing import Any, TypeVar

import msgspec

from policyloop.robot.errors import ConfigError, unknown_name

T = TypeVar("T", bound=msgspec.Struct)


def parse(given: Any, kind: type[T], what: str) -> T:
    """The mapping `given` as a `kind`, taking "30" and 30.0 for 30. Errors start with `what`."""
    try:
        for key in given if isinstance(given, dict) else ():
            if key not in kind.__struct_fields__:
                raise unknown_name("key", key, kind.__struct_fields__)
        return msgspec.convert(given, kind, strict=False)
    except (msgspec.ValidationError, ConfigError) as error:
        raise ConfigError(f"{what}: {str(error).replace('`$.', '`').rstrip('.')}.") from error
