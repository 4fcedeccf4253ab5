"""The API key. It comes from the environment alone, so no configuration or process list holds it."""

import hmac
import os

from policyloop.robot.errors import ConfigError

VARIABLE = "POLICYLOOP_API_KEY"


def api_key() -> str:
    """Empty if there is none."""
    key = os.environ.get(VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{VARIABLE} must be one line of ASCII text.")
    return key


def matches(given: object, expected: str) -> bool:
    return isinstance(given, str) and given.isascii() and hmac.compare_digest(given, expected)
