"""One attempt to connect to a server. Closing it discards all that it has not yet sent or received."""

import math
from collections.abc import Sequence

import zmq
from zmq.utils.monitor import recv_monitor_message

from policyloop.robot.errors import ConfigError
from policyloop.robot.transport.arrays import Buffer
from policyloop.robot.transport.frames import receive_frames, send_frames
from policyloop.robot.transport.keys import ClientKeys
from policyloop.robot.transport.messages import MAX_MESSAGE_BYTES

_UNSENT_MESSAGES = 32
_NEVER_MS = 10**9
_LONGEST_WAIT_S = 0.25
"""Short enough for callers to keep their own timers, and to see a Ctrl-C that went to another thread."""


class Connection:
    """A DEALER socket that never waits to send, and that says when its peer is gone."""

    def __init__(self, endpoint: str, keys: ClientKeys | None) -> None:
        self.reached = False
        """Whether something accepted the connection."""
        self.broken = False
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
        self._socket: zmq.Socket[bytes] = context.socket(zmq.DEALER)
        self._socket.set(zmq.LINGER, 0)
        self._socket.set(zmq.SNDHWM, _UNSENT_MESSAGES)
        self._socket.set(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES)
        self._socket.set(zmq.IPV6, endpoint.startswith("tcp://["))
        # ZeroMQ's own reconnection would hand old observations to whichever server comes up next.
        self._socket.set(zmq.RECONNECT_IVL, _NEVER_MS)
        self._events: zmq.Socket[bytes] = self._socket.get_monitor_socket(
            zmq.EVENT_CONNECTED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
        )
        self._watched = [(self._socket, int(zmq.POLLIN)), (self._events, int(zmq.POLLIN))]
        try:
            if keys is not None:
                keys.present(self._socket)
            self._socket.connect(endpoint)
        except (zmq.ZMQError, ConfigError):
            self.close()
            raise

    def send(self, frames: Sequence[Buffer]) -> bool:
        """False if the message was not taken, because too many earlier ones are still unsent."""
        try:
            send_frames(self._socket, frames)
        except zmq.Again:
            return False
        return True

    def receive(self, timeout_s: float) -> list[Buffer] | None:
        """The next message, or None. It may return before the time is up, as when `broken` changes."""
        timeout_ms = math.ceil(min(timeout_s, _LONGEST_WAIT_S) * 1000)
        for ready, _ in zmq.zmq_poll(self._watched, timeout_ms):
            if ready is self._socket:
                return receive_frames(self._socket)
            if recv_monitor_message(self._events)["event"] == zmq.EVENT_CONNECTED:
                self.reached = True
            else:
                self.broken = True
        return None

    def close(self) -> None:
        if not self._socket.closed:
            self._socket.disable_monitor()
            self._events.close(linger=0)
            self._socket.close()
