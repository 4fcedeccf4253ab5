"""A local policy, served from a child process that ends when its parent does."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from policyloop.robot.config.targets import instantiate
from policyloop.robot.errors import ConfigError, LinkFault, PolicyFault, PolicyLoopError
from policyloop.robot.processes import ChildProcess, ParentProcess
from policyloop.robot.transport.server import PolicyServer

_EXIT_GRACE_S = 1.0
_PROBE_TIMEOUT_S = 120.0


class PolicyProcess:
    """Starts loading at once, so that the caller can build the backend meanwhile.

    The node's `python` key names another environment's interpreter to run the policy in.
    """

    def __init__(self, node: Mapping[str, Any]) -> None:
        node = dict(node)
        python = _interpreter(node.pop("python", None))
        self._has_answered, self._timeout_s = False, 0.0
        self._address: str | None = None
        self._child = ChildProcess(__name__, python=python)
        self._child.send(json.dumps(node).encode())

    def address(self, timeout_s: float) -> str:
        """Wait until the policy has loaded."""
        if self._address is not None:
            return self._address
        self._timeout_s = timeout_s
        try:
            answer = json.loads(self._child.receive(timeout_s))
        except EOFError:
            status = self._child.process.wait()
            raise PolicyFault(f"The policy's process ended with status {status} while loading.") from None
        except TimeoutError:
            raise PolicyFault(
                f"The policy did not load in {timeout_s:g} s. Raise link.warm_up_timeout_s."
            ) from None
        self._has_answered = True
        if "refused" in answer:
            raise ConfigError(answer["refused"])
        self._address = str(answer["address"])
        return self._address

    def mute(self) -> None:
        """Discard all that it prints from now on."""
        self._child.send(b"mute")
        with suppress(EOFError, TimeoutError):  # If it is gone, the next request finds that out.
            self._child.receive(self._timeout_s)  # It answers once that is done.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, LinkFault) and (status := self._child.process.poll()) is not None:
            error.args = (f"The policy's process ended with status {status}, so the arm was held.",)
        self._child.stop(_EXIT_GRACE_S if self._has_answered else 0)


def _interpreter(given: object) -> str:
    """An interpreter that can run this module. A link is not followed, or it would leave its environment."""
    if given is None:
        return sys.executable
    python = str(given)
    if Path(python).is_dir():
        layouts = [Path(python, name) for name in ("bin/python", "Scripts/python.exe", "python.exe")]
        python = str(next(filter(Path.exists, layouts), layouts[0]))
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
            f"Cannot run policy.python={python}: {getattr(error, 'strerror', 'It does not answer')}. "
            "Give the path of an environment's bin/python."
        ) from error
    if __name__ not in probe.stdout.split():
        cause = probe.stderr.strip().rpartition("\n")[2] or "it printed nothing"
        raise ConfigError(
            f"policy.python={python} cannot import policyloop ({cause}). It must be Python 3.11 or newer. "
            f"In a clone of policyloop, run: {python} -m pip install ."
        )
    return python


def _serve(parent: ParentProcess) -> None:
    def mute(_: bytes) -> None:
        with Path(os.devnull).open("wb") as nowhere:
            for descriptor in (1, 2):
                os.dup2(nowhere.fileno(), descriptor)
        parent.send(b"muted")

    node = json.loads(parent.receive())
    parent.watch(on_message=mute)
    try:
        server = PolicyServer(instantiate(node, "policy", {}), "tcp://127.0.0.1:*")
    except PolicyLoopError as error:
        parent.send(json.dumps({"refused": str(error)}).encode())
        return
    parent.send(json.dumps({"address": server.address}).encode())
    server.serve_forever()


if __name__ == "__main__":
    _serve(ParentProcess())
