"""Commands in a network namespace with only loopback, where the kernel counts each attempt to leave it.

So native code and child processes are seen too. Run as a script, this is the side within the namespace.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

_UNSHARE = ("unshare", "--map-root-user", "--net")
_FAILURES = ("Ip.OutNoRoutes", "Ip6OutNoRoutes", "Tcp.AttemptFails", "Udp.NoPorts", "Udp6NoPorts")
"""The last three are a proxy or a name server on this machine."""
_SET_FLAGS, _UP = 0x8914, 1


def assert_connects_nowhere(*arguments, cwd):
    import pytest

    from tests.commands import COMMAND

    if not shutil.which("unshare") or subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("This machine gives no network namespace.")
    # The product must turn telemetry off by itself.
    plain = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "ORT_", "CI"))}
    command = [*_UNSHARE, sys.executable, "-P", __file__, *COMMAND, *arguments]
    done = subprocess.run(
        command, cwd=cwd, env=plain, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr


def _failures():
    rows, counts = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()], {}
    for names, values in zip(rows[::2], rows[1::2], strict=True):
        counts |= {f"{names[0][:-1]}.{name}": value for name, value in zip(names, values, strict=True)}
    if (v6 := Path("/proc/net/snmp6")).exists():
        counts |= dict(map(str.split, v6.read_text().splitlines()))
    return {name: int(counts.get(name, 0)) for name in _FAILURES}


if __name__ == "__main__":
    with socket.socket() as own, socket.socket() as first, socket.socket() as second:
        # The counters must move: with no route to our own socket, and then with nobody listening at it.
        own.bind(("", 0))
        first.connect_ex(address := ("127.0.0.1", own.getsockname()[1]))
        fcntl.ioctl(own, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        second.connect_ex(address)
    before = _failures()
    assert before["Ip.OutNoRoutes"] and before["Tcp.AttemptFails"], before
    subprocess.run(sys.argv[1:], check=True)
    assert _failures() == before, (before, _failures())
