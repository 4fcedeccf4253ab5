"""The client's side of GR00T's ZeroMQ protocol."""

from typing import Any

import zmq

from policyloop.robot.transport.address import connect_endpoint
from policyloop.robot.transport.foreign.groot import Generation, read_config
from policyloop.robot.transport.foreign.packing import pack, unpack
from policyloop.robot.transport.foreign.peer import Peer, Timeouts
from policyloop.robot.transport.messages import MAX_MESSAGE_BYTES


class GrootPeer(Peer):
    """Connects at once, and learns the server's `generation` and `modalities`."""

    def __init__(self, address: str, timeouts: Timeouts | None = None) -> None:
        self._endpoint = connect_endpoint(address)
        super().__init__("GR00T", self._endpoint, timeouts)
        self._sockets: tuple[zmq.Socket[bytes], zmq.Socket[bytes]] | None = None
        self.generation = Generation.N1_7  # The first request has no arrays, so it suits every generation.
        with self.greeting() as timeout_s:
            self.generation, self.modalities = read_config(self.call("get_modality_config", None, timeout_s))

    def call(self, endpoint: str, data: object, timeout_s: float) -> Any:
        """Use it within `planning`."""
        request = {"endpoint": endpoint, "data": data, "api_token": self._key or None}
        given = {key: value for key, value in request.items() if value is not None}
        message = self._exchange(pack(given, self.generation.form), timeout_s)
        if message == b"ERROR":
            raise self.refusal("ERROR. That is how the first GR00T servers, which use pickle, refuse others.")
        reply = unpack(message)
        if isinstance(reply, dict) and "error" in reply:
            raise self.refusal(reply["error"])
        return reply

    def close(self) -> None:
        if self._sockets is not None:
            self._sockets[0].context.destroy(linger=0)
            self._sockets = None

    def _exchange(self, message: bytes, timeout_s: float) -> bytes:
        asker, events = self._sockets = self._sockets or self._connect()
        poller = zmq.Poller()
        poller.register(asker, zmq.POLLIN)
        poller.register(events, zmq.POLLIN)
        if not events.poll(0):  # ZeroMQ would reconnect unseen, perhaps to a server with another model.
            asker.send(message, zmq.NOBLOCK)
        if not poller.poll(round(timeout_s * 1000)):
            raise TimeoutError
        if not asker.poll(0):
            raise ConnectionError("it closed the connection, so it may have died, or is not a GR00T server")
        return asker.recv_multipart()[0]

    def _connect(self) -> tuple[zmq.Socket[bytes], zmq.Socket[bytes]]:
        asker: zmq.Socket[bytes] = zmq.Context().socket(zmq.REQ)
        asker.set(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES)
        asker.set(zmq.IPV6, self._endpoint.startswith("tcp://["))
        asker.set(zmq.LINGER, 0)
        events = asker.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        asker.connect(self._endpoint)
        return asker, events
