"""Addresses as people write them, turned into ZeroMQ endpoints."""

import ipaddress
import re
import socket
from pathlib import Path

import zmq

from policyloop.robot.errors import ConfigError

_IPC = "ipc://"
_TCP = re.compile(r"(?:tcp://)?(?P<host>\[[0-9a-f:.]+\]|[a-z0-9][a-z0-9_.-]*|\*):(?P<port>[0-9]{1,5}|\*)")


def connect_endpoint(address: str) -> str:
    """The endpoint at which a client finds the server."""
    if path := ipc_path(address):
        return f"{_IPC}{path}"
    host, port = _host_and_port(address)
    if host == "*" or port == 0:
        raise ConfigError(f"Cannot connect to '{address}': name one host and one port, as in localhost:5555.")
    return f"tcp://{host}:{port}"


def bind_endpoint(address: str, *, insecure: bool) -> str:
    """The endpoint on which a server listens. Port `*` or 0 asks for any free port."""
    if path := ipc_path(address):
        _require_vacant(path)
        return f"{_IPC}{path}"
    host, port = _host_and_port(address)
    if not insecure and not _is_loopback(host):
        raise ConfigError(
            f"Binding to '{address}' lets anyone who can reach this machine use the policy, unencrypted. "
            "Bind to 127.0.0.1, or give keys= from `policyloop keys` (for policyloop's own protocol), or set "
            "insecure=true on a network that you trust."
        )
    return f"tcp://{host}:{port or '*'}"


def ipc_path(address: str) -> Path | None:
    """The socket file of an `ipc://` address, or None for any other address."""
    text = str(address).strip()
    if not text.lower().startswith(_IPC):
        return None
    name = text.removeprefix(text[: len(_IPC)])
    if name in ("", "*") or "\0" in name:
        raise _not_an_address(address)
    path = Path(name).expanduser().absolute()
    if len(bytes(path)) > zmq.IPC_PATH_MAX_LEN:
        raise ConfigError(f"The path in '{address}' is longer than a socket's {zmq.IPC_PATH_MAX_LEN} bytes.")
    return path


def _host_and_port(address: str) -> tuple[str, int]:
    match = _TCP.fullmatch(str(address).strip().lower())
    if match is None or (port := int(match["port"].replace("*", "0"))) > 65535:
        raise _not_an_address(address)
    return "127.0.0.1" if match["host"] == "localhost" else match["host"], port


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def _require_vacant(path: Path) -> None:
    """ZeroMQ deletes whatever is at the path, be it a user's file or a running server's socket."""
    if not path.exists():
        return
    if not path.is_socket():
        raise ConfigError(f"Cannot listen on {_IPC}{path}: that path exists and is not a socket.")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1.0)
        if probe.connect_ex(str(path)) == 0:
            raise ConfigError(f"Cannot listen on {_IPC}{path}: Address already in use. Choose another path.")


def _not_an_address(address: str) -> ConfigError:
    return ConfigError(
        f"'{address}' is not an address. Write HOST:PORT, tcp://HOST:PORT or ipc://PATH, "
        "with a port up to 65535, as in localhost:5555."
    )
