"""A local policy, served from a child process that ends when its parent does."""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from policyloop.robot.config.targets import instantiate
from policyloop.robot.errors import ConfigError, LinkFault, PolicyFault, PolicyLoopError, for_caller, setting
from policyloop.robot.loading import policy_node
from policyloop.robot.policy import Policy
from policyloop.robot.portable import Portable, is_factory
from policyloop.robot.processes import ChildProcess, ParentProcess
from policyloop.robot.transport.foreign.peer import end_sessions
from policyloop.robot.transport.server import PolicyServer

POLICY_REMEDY = (
    "Pass a shipped name, a folder, 'my_file.py:name', or a factory that builds the policy, "
    "such as functools.partial(MyPolicy, ...)."
)
_EXIT_GRACE_S = 1.0
_PROBE_TIMEOUT_S = 120.0


class PolicyProcess:
    """A policy in a process of its own, so that its model never competes with the loop for the interpreter.

    Pass it wherever a policy is taken. It starts loading at once, and the first use waits for that. The
    process ends on `close`, on leaving a `with` block, or with this process.

    `source` is whatever `load_policy` takes, with its `options`. It may also be a factory, such as a class,
    which the new process calls with `options`, or a `Policy` that can be pickled. A factory in your own
    script needs the script's work under `if __name__ == "__main__":`. `python` names another environment's
    interpreter to run the policy in.
    """

    def __init__(
        self,
        source: str | Path | Callable[..., Policy] | Policy | Mapping[str, Any],
        *,
        python: str | Path | None = None,
        **options: Any,
    ) -> None:
        recipe: dict[str, Any] | Portable
        if isinstance(source, Mapping):  # A configuration's node.
            recipe = {**source, **options}
            python = recipe.pop("python", python)
        elif isinstance(source, str | Path):
            recipe = Portable(policy_node(source, options), "options", "Pass plain values.")
        elif isinstance(source, Policy) and not options:
            recipe = Portable(source, "source", POLICY_REMEDY)
        elif callable(source) and is_factory(factory := partial(source, **options)):
            recipe = Portable(factory, "source", POLICY_REMEDY)
        else:
            raise ConfigError(
                f"PolicyProcess cannot make a policy of {source!r} and {options}. {POLICY_REMEDY}"
            )
        self.source, self.options = source, options
        self._timeout_s = 0.0
        self._answer: dict[str, str] = {}
        self._child = ChildProcess(__name__, python=_interpreter(python))
        self._child.send(pickle.dumps(recipe))

    def address(self, timeout_s: float = 120.0) -> str:
        """Wait until the policy has loaded, and return its server's address. Call it to allow more time."""
        self._timeout_s = timeout_s
        if self._child.connection.closed:
            raise ConfigError("This PolicyProcess has been closed. Use it inside its `with` block.")
        try:
            self._answer = self._answer or json.loads(self._child.receive(timeout_s))
        except EOFError:
            status = self._child.process.wait()
            raise PolicyFault(f"The policy's process ended with status {status} while loading.") from None
        except TimeoutError:
            remedy = for_caller(
                "Call PolicyProcess.address with a longer timeout_s first, or in a configuration raise "
                "link.warm_up_timeout_s.",
                "Raise link.warm_up_timeout_s.",
            )
            raise PolicyFault(f"The policy did not load in {timeout_s:g} s. {remedy}") from None
        if "refused" in self._answer:
            raise ConfigError(self._answer["refused"])
        return self._answer["address"]

    def mute(self) -> None:
        """Discard all that it prints from now on."""
        self._child.send(b"mute")
        with suppress(EOFError, TimeoutError):  # If it is gone, the next request finds that out.
            self._child.receive(self._timeout_s)  # It answers once that is done.

    def close(self) -> None:
        """End the process. Calling it again does nothing."""
        self._child.stop(_EXIT_GRACE_S if self._answer else 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, LinkFault) and (status := self._child.process.poll()) is not None:
            error.args = (f"The policy's process ended with status {status}, so the arm was held.",)
        self.close()


def _interpreter(given: object) -> str:
    """An interpreter that can run this module. A link is not followed, or it would leave its environment."""
    if given is None:
        return sys.executable
    python = str(given)
    if Path(python).is_dir():
        layouts = [Path(python, name) for name in ("bin/python", "Scripts/python.exe", "python.exe")]
        python = str(next(filter(Path.exists, layouts), layouts[0]))
    named = setting("policy.python", python)
    try:
        probe = subprocess.run(
            [python, "-P", "-c", f"import {__name__} as child; print(child.__name__)"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PROBE_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ConfigError(
            f"Cannot run {named}: {getattr(error, 'strerror', 'It does not answer')}. "
            "Give the path of an environment's bin/python."
        ) from error
    if __name__ not in probe.stdout.split():
        cause = probe.stderr.strip().rpartition("\n")[2] or "it printed nothing"
        raise ConfigError(
            f"{named} cannot import policyloop ({cause}). It must be Python 3.11 or newer. "
            f"In a clone of policyloop, run: {python} -m pip install ."
        )
    return python


def _serve(parent: ParentProcess) -> None:
    def mute(_: bytes) -> None:
        with Path(os.devnull).open("wb") as nowhere:
            for descriptor in (1, 2):
                os.dup2(nowhere.fileno(), descriptor)
        parent.send(b"muted")

    recipe = pickle.loads(parent.receive())
    parent.watch(on_message=mute, on_exit=end_sessions)
    try:
        policy = recipe.load() if isinstance(recipe, Portable) else recipe
        if not isinstance(policy, Policy):
            policy = instantiate(policy, "policy", {}) if isinstance(policy, dict) else policy()
        server = PolicyServer(policy, "tcp://127.0.0.1:*")
    except PolicyLoopError as error:
        parent.send(json.dumps({"refused": str(error)}).encode())
        return
    parent.send(json.dumps({"address": server.address}).encode())
    server.serve_forever()


if __name__ == "__main__":
    _serve(ParentProcess())
