"""A user's own function or class as a policy."""

import hashlib
import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from policyloop.robot.errors import ConfigError, PolicyFault, setting
from policyloop.robot.policy import AdaptivePolicy, Policy, Prediction, Request, split_prediction
from policyloop.robot.spec import PolicySpec, RobotSpec

log = logging.getLogger(__name__)


class FunctionPolicy(AdaptivePolicy):
    """`function` returns a chunk of actions, a batch of one such chunk, or a single action.

    It may return that under "actions" in a mapping, beside extra values.
    """

    def __init__(
        self,
        function: Callable[[Request], Any],
        name: str,
        history: Sequence[int],
        fingerprint: str,
        privileged: bool = False,
    ) -> None:
        self.name, self._privileged = name, privileged
        self._function, self._history, self._fingerprint = function, tuple(history), fingerprint

    def declare(self, robot: RobotSpec) -> PolicySpec:
        return replace(
            super().declare(robot),
            history=self._history,
            fingerprint=self._fingerprint,
            privileged=self._privileged,
        )

    def plan(self, request: Request) -> Prediction:
        answer, extras = split_prediction(self._function(request))
        try:
            plain = answer.detach().cpu().double() if hasattr(answer, "detach") else answer
            chunk = np.asarray(plain, np.float64)
        except (TypeError, ValueError):
            chunk = np.empty(())
        if not chunk.ndim:
            raise PolicyFault(
                f"It returned a {type(answer).__name__}, where an array of actions was expected."
            )
        chunk = chunk[0] if chunk.ndim == 3 and len(chunk) == 1 else np.atleast_2d(chunk)
        return {"actions": chunk, **extras} if extras else chunk


def python_policy(
    target: str,
    found: "partial[Any]",
    options: Mapping[str, Any],
    history: Sequence[int] = (0,),
    privileged: bool | None = None,
) -> Policy:
    """What `policy=python` builds. `found` wraps what `target` names."""
    thing = found.func
    if isinstance(thing, type):
        _require_call(target, thing, setting("policy.options"), **options)
        made = thing(**options)
        if isinstance(made, Policy):
            return made
        if hasattr(made, "reset"):
            log.warning(
                f"{target} has a reset, which is never called. Keep an episode's state in request.memory."
            )
        function = getattr(made, "plan", made)
    else:
        _require_call(target, thing, "the request and these options", None, **options)
        function = partial(thing, **options)
    if not callable(function):
        raise ConfigError(f"{target} needs a method plan(request) or __call__(request).")
    _require_call(target, function, "one argument, the request", None)
    return FunctionPolicy(
        function, target.rpartition(":")[2], history, _fingerprint(target, options), bool(privileged)
    )


def _require_call(target: str, function: Callable[..., Any], given: str, /, *args: Any, **keys: Any) -> None:
    try:
        inspect.signature(function).bind(*args, **keys)
    except TypeError as error:
        raise ConfigError(f"{target} cannot be called with {given}: {error}.") from None


def _fingerprint(target: str, options: Mapping[str, Any]) -> str:
    """It covers the named file alone, and not what that imports or loads."""
    path = Path(target.rpartition(":")[0]).expanduser()
    source = path.read_bytes() if path.is_file() else target.encode()
    return hashlib.sha256(source + repr(sorted(options.items())).encode()).hexdigest()[:12]
