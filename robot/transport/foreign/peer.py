"""A client's connection to another project's server, whatever carries it."""

import atexit
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields

from policyloop.robot.errors import ConfigError, PolicyFault
from policyloop.robot.spec import require_positive
from policyloop.robot.transport.keys import api_key
from policyloop.robot.transport.messages import WireError

_MAX_ERROR_CHARACTERS = 4000
_SHARE = 0.9
"""Of a timeout. The loop waits for the whole of it, and must hear the cause before it gives up."""

SESSIONS: set["Peer"] = set()
"""The peers whose server stays closed to other clients until they say that they are leaving."""


@atexit.register
def end_sessions() -> None:
    for peer in list(SESSIONS):
        peer.close()


@dataclass(frozen=True)
class Timeouts:
    """The `link` keys of the same names."""

    connect_timeout_s: float = 5.0
    warm_up_timeout_s: float = 120.0
    request_timeout_s: float = 5.0

    def __post_init__(self) -> None:
        for field in fields(self):
            require_positive(f"link.{field.name}", getattr(self, field.name))


class Peer(ABC):
    """Any failure closes the connection, so a late reply is never taken for that of a later request."""

    def __init__(self, project: str, address: str, timeouts: Timeouts | None) -> None:
        self.title = f"The {project} server at {address}"
        self._timeouts = timeouts or Timeouts()
        self._key = api_key()
        self._warm = False

    @abstractmethod
    def close(self) -> None: ...

    @contextmanager
    def connecting(self) -> Iterator[float]:
        """Gives the seconds allowed for first contact. A failure is the user's to correct."""
        try:
            with self._waiting("connect_timeout_s") as timeout_s:
                yield timeout_s
        except PolicyFault as fault:
            raise ConfigError(str(fault)) from fault

    @contextmanager
    def inferring(self) -> Iterator[float]:
        """Gives the seconds allowed for one inference. A model's first may take minutes, as it compiles."""
        with self._waiting("request_timeout_s" if self._warm else "warm_up_timeout_s") as timeout_s:
            yield timeout_s
        self._warm = True

    def refusal(self, text: object) -> PolicyFault:
        """The server's own words. A traceback ends with its cause, so the end is what is kept."""
        said = str(text).replace(self._key, "***") if self._key else str(text)
        shown = "".join(c if c.isprintable() or c == "\n" else " " for c in said[-_MAX_ERROR_CHARACTERS:])
        return PolicyFault(f"{self.title} answered with an error: {shown.strip()}")

    @contextmanager
    def _waiting(self, key: str) -> Iterator[float]:
        timeout_s = getattr(self._timeouts, key) * _SHARE
        try:
            try:
                yield timeout_s
            except BaseException:
                self.close()
                raise
        except TimeoutError as error:
            raise PolicyFault(
                f"{self.title} did not answer in {timeout_s:g} s. If it is only slow, raise link.{key}."
            ) from error
        except OSError as error:
            raise PolicyFault(f"{self.title} cannot be reached: {error.strerror or error}.") from error
        except WireError as error:
            raise PolicyFault(f"{self.title} sent a reply that cannot be used: {error}.") from error
