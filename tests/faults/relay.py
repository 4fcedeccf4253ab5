"""A loopback relay between a client and a server that mistreats the replies.

It reads ZeroMQ's framing (ZMTP 3) off the TCP stream, so a server's death reaches the client as it would
without a relay.
"""

import random
import socket
import threading
import time
from contextlib import contextmanager, suppress

import msgspec
import numpy as np

_GREETING_BYTES = 64
_MORE, _LONG, _COMMAND = 1, 2, 4


class Relay:
    """While `fault` names one of the methods at the end, every reply goes through it."""

    def __init__(self, server_address, seed=0):
        self.fault, self.struck = None, 0
        self._server = ("127.0.0.1", int(server_address.rpartition(":")[2]))
        self._random, self._kept = random.Random(seed), []
        self._open, self._connected = set(), threading.Event()
        self._connected.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        _spawn(self._accept)

    @contextmanager
    def doing(self, fault):
        """`cut` holds all traffic back in both directions, as a pulled cable does. `reset` hangs up."""
        self.fault, self.struck = fault, int(fault in ("cut", "reset"))
        if fault == "cut":
            self._connected.clear()
        if fault == "reset":
            _hang_up(*self._open)
        try:
            yield
        finally:
            self.fault = None
            self._connected.set()

    def close(self):
        _hang_up(self._listener, *self._open)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                _spawn(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(self._server) as server:
            if self.fault == "reset":
                return
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._open.add(client)
            requests = _spawn(self._pass_requests, client, server)
            with suppress(OSError, EOFError):
                self._pass_replies(server, client)
            _hang_up(client, server)
            requests.join()
            self._open.discard(client)

    def _pass_requests(self, client, server):
        with suppress(OSError):
            while data := client.recv(1 << 16):
                self._send(server, data)
        _hang_up(server)

    def _pass_replies(self, server, client):
        for _ in range(_GREETING_BYTES):  # Each side sends its own in pieces, and waits for the other's.
            self._send(client, _read(server, 1))
        while True:
            flags, frames = _read_message(server)
            messages = [frames]
            if not flags & _COMMAND:
                overtaken = self._kept if self.fault is None and len(frames) > 1 else []
                if mistreat := getattr(self, f"_{self.fault}", None):
                    messages = mistreat(frames)
                    self.struck += len(frames) > 1
                messages += [overtaken.pop() for _ in list(overtaken)]
            self._send(client, b"".join(_framed(message, flags & _COMMAND) for message in messages))

    def _send(self, end, data):
        self._connected.wait()
        end.sendall(data)

    def _lose(self, frames):
        return [frames] if len(frames) == 1 else []

    def _delay(self, frames):
        while self.fault == "delay" and len(frames) > 1:
            time.sleep(0.02)
        return [frames]

    def _duplicate(self, frames):
        return [frames] * 3

    def _reorder(self, frames):
        """Plans are kept back, and follow the next good one, the newest first."""
        if len(frames) == 1:
            return [frames]
        self._kept.append(frames)
        return []

    def _garble(self, frames):
        """Any reply's header, a handshake's too, is cut short or replaced with noise."""
        header = frames[0][: self._random.randrange(len(frames[0]))]
        return [[self._random.choice([header, self._random.randbytes(40)]), *frames[1:]]]

    def _truncate(self, frames):
        return [[frames[0], *(frame[:-3] for frame in frames[1:])]]

    def _scramble(self, frames):
        return [_with_numbers(frames, lambda: self._random.uniform(-1e6, 1e6))]

    def _poison(self, frames):
        return [_with_numbers(frames, lambda: np.nan)]


def _with_numbers(frames, draw):
    if len(frames) == 1:
        return frames
    actions = msgspec.msgpack.decode(frames[0])["actions"]
    return [
        frames[0],
        np.array([draw() for _ in range(np.prod(actions["shape"]))], actions["dtype"]).tobytes(),
    ]


def _read(end, size):
    if len(data := end.recv(size, socket.MSG_WAITALL) if size else b"") < size:
        raise EOFError
    return data


def _read_message(end):
    flags, frames = _MORE, []
    while flags & _MORE:
        flags = _read(end, 1)[0]
        frames.append(_read(end, int.from_bytes(_read(end, 8 if flags & _LONG else 1))))
    return flags, frames


def _framed(frames, kind):
    return b"".join(
        bytes([kind | _LONG | _MORE * (number < len(frames))]) + len(frame).to_bytes(8) + frame
        for number, frame in enumerate(frames, 1)
    )


def _hang_up(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def _spawn(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
