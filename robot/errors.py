"""Errors, classed by what must happen next, and the reasons an episode can end."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from enum import StrEnum

_IN_COMMAND = "POLICYLOOP_IN_COMMAND"
"""Set in the environment, so that threads and child processes word their messages as their parent does."""


class StopReason(StrEnum):
    """Why an episode ended."""

    SUCCESS = "success"
    FAILURE = "failure"
    TIMEOUT = "timeout"
    MONITOR = "monitor"
    INTERRUPTED = "interrupted"
    REDO = "redo"
    STOP_INPUT = "stop_input"
    POLICY_FAULT = "policy_fault"
    LINK_FAULT = "link_fault"
    BACKEND_FAULT = "backend_fault"
    RECORDING_FAULT = "recording_fault"


class PolicyLoopError(Exception):
    """An error whose message is written for the user."""


class ConfigError(PolicyLoopError):
    """Bad input, found before any motion. Correct it and start again."""


class Fault(PolicyLoopError):
    """Something broke while running. The arm holds and the run stops."""

    reason: StopReason


class PolicyFault(Fault):
    """The policy raised an error, or returned something that cannot be executed."""

    reason = StopReason.POLICY_FAULT


class LinkFault(Fault):
    """The policy server is gone, or came back with another policy."""

    reason = StopReason.LINK_FAULT


class BackendFault(Fault):
    """The arm, a camera or the simulator failed."""

    reason = StopReason.BACKEND_FAULT


class Stopped(Fault):
    """The external stop input is set."""

    reason = StopReason.STOP_INPUT


class RecordingFault(Fault):
    """Results or data could not be stored."""

    reason = StopReason.RECORDING_FAULT


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> ConfigError:
    """The error for a name that is not among `valid`, with the nearest one and the whole list."""
    choices = list(valid)
    nearest = get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return ConfigError(f"Unknown {kind} '{name}'.{hint} Valid choices: {', '.join(choices) or 'none'}.")


def require_type(name: str, value: object, kind: type) -> None:
    """Refuse an argument of another type. None stands for a default, and passes."""
    if value is not None and not isinstance(value, kind):
        raise ConfigError(f"`{name}` must be of the type {kind.__name__}, not {type(value).__name__}.")


def argument(name: str, value: object = ..., *, key: str | None = None) -> str:
    """A setting, for a message, as its reader would write it. `key` is its name on a command line.

    argument("out")                                           `out`            out=
    argument("resume", True)                                  resume=True      resume=true
    argument("on_exit", "park", key="motion.on_exit")         on_exit='park'   motion.on_exit=park
    """
    if value is ...:
        return for_caller(f"`{name}`", f"{key or name}=")
    typed = "null" if value is None else str(value).lower() if isinstance(value, bool) else value
    return for_caller(f"{name}={value!r}", f"{key or name}={typed}")


def setting(key: str, value: object = ...) -> str:
    """The same for a constructor's argument, from its key in a group, as a word within a sentence.

    setting("policy.steps")                `steps`             policy.steps
    setting("policy.send_state", False)    send_state=False    policy.send_state=false
    """
    name = key.split(".", 1)[-1]
    return for_caller(f"`{name}`", key) if value is ... else argument(name, value, key=key)


def quoted(word: object) -> str:
    """As one word of a command that the user is to type into this system's shell."""
    return subprocess.list2cmdline([str(word)]) if sys.platform == "win32" else shlex.quote(str(word))


def for_caller(python: str, command: str) -> str:
    """The part of a message that differs between a Python caller and the user of a command."""
    return command if in_command() else python


def in_command() -> bool:
    return bool(os.environ.get(_IN_COMMAND))


@contextmanager
def command_wording(is_on: bool = True) -> Iterator[None]:
    """Within the block, messages speak of command-line keys and not of Python's arguments."""
    before = os.environ.get(_IN_COMMAND, "")
    os.environ[_IN_COMMAND] = "1" * is_on
    try:
        yield
    finally:
        os.environ[_IN_COMMAND] = before
