"""Credentials.

With CURVE keys the link is encrypted, and a server lets in only the clients that it lists. Other projects'
protocols take an API key instead.
"""

import hmac
import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import msgspec
import zmq
from msgspec import Meta, Struct
from zmq.auth.thread import ThreadAuthenticator

from policyloop.robot.errors import ConfigError
from policyloop.robot.files import make_folder, read_versioned_json, write_json

FORMAT = 1
SERVER = "server.json"
API_KEY_VARIABLE = "POLICYLOOP_API_KEY"
"""The only source of an API key, so that no configuration or process list holds it."""
Key = Annotated[str, Meta(pattern=r"^[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}\Z")]
"""In ZeroMQ's Z85 text."""


class ServerKeys(Struct, kw_only=True):
    format: int = FORMAT
    secret: Key
    clients: dict[str, Key]
    """Public keys, by the client's name."""

    def guard(self, listener: zmq.Socket[bytes]) -> ThreadAuthenticator:
        """Call before binding. The caller stops what this returns."""
        authenticator = ThreadAuthenticator(listener.context)
        authenticator.start()
        authenticator.configure_curve_callback(credentials_provider=self)
        listener.set(zmq.CURVE_SECRETKEY, self.secret.encode())
        listener.set(zmq.CURVE_SERVER, 1)
        return authenticator

    def callback(self, _domain: str, key: bytes) -> bool:
        """What the authenticator asks of each new connection."""
        return key.decode() in self.clients.values()


class ClientKeys(Struct, kw_only=True):
    format: int = FORMAT
    secret: Key
    server: Key

    def present(self, socket: zmq.Socket[bytes]) -> None:
        socket.set(zmq.CURVE_SECRETKEY, self.secret.encode())
        socket.set(zmq.CURVE_PUBLICKEY, _public(self.secret).encode())
        socket.set(zmq.CURVE_SERVERKEY, self.server.encode())


def read_server_keys(path: Path | str) -> ServerKeys:
    """`path` is the file, or its folder."""
    path = Path(path).expanduser()
    return read_versioned_json(path / SERVER if path.is_dir() else path, ServerKeys, FORMAT)


def read_client_keys(path: Path | str) -> ClientKeys:
    path = Path(path).expanduser()
    if path.is_dir() or path.name == SERVER:
        raise ConfigError(f"link.keys takes one client's file, such as keys/robot.json, and not {path}.")
    return read_versioned_json(path, ClientKeys, FORMAT)


def add_clients(folder: Path, names: list[str]) -> list[Path]:
    """Make the server's keys if they are missing, and a file for each new client. Nothing is replaced."""
    known = (folder / SERVER).exists()
    server = read_server_keys(folder) if known else ServerKeys(secret=_new_secret(), clients={})
    paths = {name: folder / f"{name}.json" for name in names}
    for name, path in paths.items():
        if not re.fullmatch(r"\w[\w.-]*", name) or path.name.lower() == SERVER:
            raise ConfigError(f"'{name}' cannot name a client. Use letters, digits, '-' and '_'.")
        if name in server.clients or path.exists():
            raise ConfigError(f"{folder} already has a client '{name}'. Choose another name.")
    with ExitStack() as unlisted:  # A client's file that the server never listed would only block its name.
        for name, path in paths.items():
            client = ClientKeys(secret=_new_secret(), server=_public(server.secret))
            _write_privately(path, client)
            unlisted.callback(path.unlink)
            server.clients[name] = _public(client.secret)
        _write_privately(folder / SERVER, server)
        unlisted.pop_all()
    return list(paths.values())


def _new_secret() -> str:
    return zmq.curve_keypair()[1].decode()


def _public(secret: str) -> str:
    try:
        return zmq.curve_public(secret.encode()).decode()
    except zmq.ZMQError as error:
        raise ConfigError("A key file is damaged. Make new ones with `policyloop keys`.") from error


def _write_privately(path: Path, keys: Any) -> None:
    mask = os.umask(0o077)
    try:
        make_folder(path.parent)
        write_json(path, msgspec.to_builtins(keys))
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        os.umask(mask)


def api_key() -> str:
    """Empty if there is none."""
    key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{API_KEY_VARIABLE} must be one line of ASCII text.")
    return key


def matches(given: object, expected: str) -> bool:
    return isinstance(given, str) and given.isascii() and hmac.compare_digest(given, expected)
