"""A local policy, served from a child process that ends when its parent does."""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from policyloop.robot.config.targets import instantiate
from policyloop.robot.errors import ConfigError, LinkFault, PolicyFault, PolicyLoopError
from policyloop.robot.transport.server import PolicyServer

_MUTE = b"m"
_EXIT_GRACE_S = 1.0
_PROBE_TIMEOUT_S = 120.0


class PolicyProcess:
    """Starts loading at once, so that the caller can build the backend meanwhile.

    The node's `python` key names another environment's interpreter to run the policy in.
    """

    def __init__(self, node: Mapping[str, Any]) -> None:
        node = dict(node)
        python = _interpreter(node.pop("python", None))
        self._has_answered = False
        self._channel, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, Ctrl-C does not take the policy away while the arm is being stopped.
            self._process = subprocess.Popen(
                [python, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        _tell(self._channel, node)

    def address(self, timeout_s: float) -> str:
        """Wait until the policy has loaded."""
        self._channel.settimeout(timeout_s)
        try:
            with self._channel.makefile("rb") as lines:
                answer = json.loads(lines.readline() or "{}")
        except ConnectionError:
            answer = {}
        except TimeoutError:
            raise PolicyFault(
                f"The policy did not load in {timeout_s:g} s. Raise link.warm_up_timeout_s."
            ) from None
        self._has_answered = True
        if "refused" in answer:
            raise ConfigError(answer["refused"])
        if "address" not in answer:
            raise PolicyFault(f"The policy's process ended with status {self._process.wait()} while loading.")
        return str(answer["address"])

    def mute(self) -> None:
        """Discard all that it prints from now on."""
        with suppress(ConnectionError, TimeoutError):  # If it is gone, the next request finds that out.
            self._channel.sendall(_MUTE)
            self._channel.recv(1)  # It answers once that is done.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, LinkFault) and (status := self._process.poll()) is not None:
            error.args = (f"The policy's process ended with status {status}, so the arm was held.",)
        self._channel.close()
        try:
            self._process.wait(_EXIT_GRACE_S if self._has_answered else 0)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _interpreter(given: object) -> str:
    """An interpreter that can run this module. A link is not followed, or it would leave its environment."""
    if given is None:
        return sys.executable
    python = str(Path(str(given), "bin", "python") if Path(str(given)).is_dir() else given)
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


def _serve(channel: socket.socket) -> None:
    if not (line := channel.makefile("rb").readline()):
        return
    node = json.loads(line)
    threading.Thread(target=_end_with_parent, args=[channel], daemon=True).start()
    try:
        server = PolicyServer(instantiate(node, "policy", {}), "tcp://127.0.0.1:*")
    except PolicyLoopError as error:
        _tell(channel, {"refused": str(error)})
        return
    _tell(channel, {"address": server.address})
    server.serve_forever()


def _tell(channel: socket.socket, message: Mapping[str, Any]) -> None:
    with suppress(ConnectionError):  # If the other side has ended, the next read finds that out.
        channel.sendall(json.dumps(message).encode() + b"\n")


def _end_with_parent(channel: socket.socket) -> None:
    """The parent can only mute it now. The reads end when the parent's end is closed, by whatever cause."""
    try:
        while channel.recv(1) == _MUTE:
            with Path(os.devnull).open("wb") as nowhere:
                for descriptor in (1, 2):
                    os.dup2(nowhere.fileno(), descriptor)
            channel.sendall(_MUTE)
        sys.stdout.flush()
    finally:
        os._exit(0)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
