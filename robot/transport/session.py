"""A client's session with one policy server. It outlives connections, and decides when to give up."""

import logging
import secrets
import time
from collections.abc import Sequence
from typing import NoReturn

import zmq

from policyloop.robot.errors import ConfigError, LinkFault
from policyloop.robot.spec import PolicySpec, RobotSpec
from policyloop.robot.transport import messages as wire
from policyloop.robot.transport.codec import Buffer, decode_from_server, encode
from policyloop.robot.transport.keys import ClientKeys
from policyloop.robot.transport.sockets import Connection

_HELLO_PATIENCE_S = 2.0
_LEAST_HANDSHAKE_S = 1.0
"""How long a handshake may take even when the outage has used up its time."""
_LONGEST_COUNTED_PAUSE_S = 1.0

_RETRY_AFTER_S = 0.1

log = logging.getLogger(__name__)


class Session:
    """Reconnects without blocking, as `receive` is called. Once it has raised `LinkFault` it always does.

    An outage lasts from a setback until the model next answers. A handshake alone does not end it,
    or a hung model behind a responsive server would never be reported.
    """

    def __init__(
        self,
        endpoint: str,
        keys: ClientKeys | None,
        offer: wire.Offer | None,
        connect_timeout_s: float,
        reconnect_timeout_s: float,
    ) -> None:
        self._endpoint, self._keys = endpoint, keys
        self._reconnect_timeout_s = reconnect_timeout_s
        self._connect_timeout_s = connect_timeout_s
        self._hello = wire.Hello(token=secrets.token_hex(16), shared=offer, knows_sensors=True)
        self._connection, self.welcome = self._connect()
        self._adapts = self.welcome.spec is None
        self._handshake: Handshake | None = None
        self._handshake_s = 0.0
        self._outage_s: float | None = None
        self._cause = self._garbled = ""
        self._counted_until = time.monotonic()
        self._fault: str | None = None

    def negotiate(self, robot: RobotSpec) -> None:
        """Say hello again with `robot`, if the policy needs that."""
        if self._adapts:
            self._hello.robot = robot
            connection, welcome = self._connect()
            self._connection.close()
            self._connection, self.welcome = connection, welcome

    @property
    def ready(self) -> bool:
        """False while reconnecting. Whatever was sent before then will not be answered."""
        if self._fault is not None:
            raise LinkFault(self._fault)
        return self._handshake is None

    def send(self, frames: Sequence[Buffer]) -> bool:
        return self._fault is None and self.ready and self._connection.send(frames)

    def receive(self, timeout_s: float, *, expecting: bool) -> tuple[wire.ServerMessage, list[Buffer]] | None:
        """The next message, if one comes soon. `expecting` says whether the caller waits for any."""
        if not self.ready:
            self._poll_handshake(timeout_s)
            return None
        frames = self._connection.receive(timeout_s)
        self._count_time(expecting)
        if frames is not None:
            try:
                return decode_from_server(frames), frames
            except wire.WireError as error:
                self.reconnect(f"its replies are malformed ({error})")
        elif self._connection.broken:
            self.reconnect("it keeps closing the connection")
        return None

    def reconnect(self, cause: str) -> None:
        """Start over on a new connection. `cause` is blamed if the server answers and the outage goes on."""
        self._cause, self._garbled = cause, ""
        self._outage_s = self._outage_s or 0.0
        log.info("Reconnecting to the policy server at %s", self._endpoint)
        self._connection.close()
        self._handshake_s = 0.0
        try:
            self._handshake = Handshake(self._endpoint, self._keys, self._hello, _HELLO_PATIENCE_S)
        except Refused as error:
            self._fail(str(error))

    def note_setback(self, cause: str) -> None:
        """The server answered, but without running the model."""
        self._outage_s = self._outage_s or 0.0
        self._give_up_if_overdue(cause)

    def note_success(self) -> None:
        self._outage_s = None

    def close(self) -> None:
        self.send(encode(wire.Bye()))
        self._fault = self._fault or f"The client of {self._endpoint} is closed."
        (self._handshake.connection if self._handshake else self._connection).close()

    def _connect(self) -> tuple[Connection, wire.Welcome]:
        """Wait for a server. Nothing has moved yet, so every failure is a `ConfigError`."""
        timeout_s = self._connect_timeout_s
        deadline = time.monotonic() + timeout_s
        try:
            handshake = Handshake(self._endpoint, self._keys, self._hello, timeout_s)
            try:
                while (left_s := deadline - time.monotonic()) > 0:
                    if welcome := handshake.poll(left_s):
                        return handshake.connection, welcome
                raise Refused(_no_answer(self._endpoint, timeout_s, handshake.reached))
            except BaseException:
                handshake.connection.close()
                raise
        except Refused as error:
            raise ConfigError(str(error)) from None

    def _poll_handshake(self, timeout_s: float) -> None:
        assert self._handshake is not None
        try:
            welcome = self._handshake.poll(timeout_s)
        except Garbled as error:
            welcome, self._garbled = None, f"its replies are malformed ({error.__cause__})"
        except Refused as error:
            self._fail(str(error))
        self._handshake_s += self._count_time(True)
        if welcome is not None:
            self._connection, self._handshake = self._handshake.connection, None
            self._resume(welcome)
        elif self._handshake_s > _LEAST_HANDSHAKE_S:
            self._give_up_if_overdue(
                self._garbled or "it accepts connections and answers nothing, so it may be frozen"
                if self._handshake.reached
                else "it is gone, or the network is down"
            )

    def _resume(self, welcome: wire.Welcome) -> None:
        if welcome.spec != self.welcome.spec:
            self._fail(
                f"The server at {self._endpoint} came back with a different policy: "
                f"{_differences(self.welcome.spec, welcome.spec)}."
            )
        self.welcome = welcome
        self._give_up_if_overdue(self._cause)
        if not welcome.resumed:
            log.warning("The server at %s is back, without its memory of this client", self._endpoint)

    def _count_time(self, counts: bool) -> float:
        """Add the time since the last call to the outage, leaving out pauses in which nobody tried."""
        now = time.monotonic()
        elapsed_s = min(now - self._counted_until, _LONGEST_COUNTED_PAUSE_S)
        self._counted_until = now
        if counts and self._outage_s is not None:
            self._outage_s += elapsed_s
        return elapsed_s

    def _give_up_if_overdue(self, cause: str) -> None:
        if self._outage_s is not None and self._outage_s > self._reconnect_timeout_s:
            self._fail(
                f"No chunk from the policy server at {self._endpoint} for {self._reconnect_timeout_s:g} s "
                f"(reconnect_timeout_s): {cause}."
            )

    def _fail(self, message: str) -> NoReturn:
        self.close()
        self._fault = message
        raise LinkFault(message)


def _differences(old: PolicySpec | None, new: PolicySpec | None) -> str:
    if old is None or new is None:
        return "only one of the two declares its joints"
    pairs = {key: (getattr(old, key), getattr(new, key)) for key in old.__struct_fields__}
    return "; ".join(
        f"its {key} changed" if isinstance(was, tuple) else f"its {key} was '{was}' and is now '{now}'"
        for key, (was, now) in pairs.items()
        if was != now
    )


class Refused(Exception):
    """The server answered, and trying again would not help."""


class Garbled(Refused):
    """The answer cannot be read. From a server that is known to be ours, the next one may do."""


class Handshake:
    """Says hello on new connections until one brings a welcome. It advances only within `poll`.

    An attempt that is not answered within `patience_s` is started anew.
    """

    def __init__(self, endpoint: str, keys: ClientKeys | None, hello: wire.Hello, patience_s: float) -> None:
        self.reached = False
        """Whether something accepted the latest attempt that got as far as an outcome."""
        self._endpoint, self._keys = endpoint, keys
        self._hello = encode(hello)
        self._patience_s = patience_s
        self._redial_at = 0.0
        self._dial()

    def poll(self, timeout_s: float) -> wire.Welcome | None:
        """The welcome, once it has come. From then on `connection` is the caller's."""
        wait_s = max(0.0, min(timeout_s, self._redial_at - time.monotonic()))
        was_broken = self.connection.broken
        if frames := self.connection.receive(wait_s):
            return self._read(frames)
        if self.connection.reached or self.connection.broken:
            self.reached = self.connection.reached
        if self.connection.broken and not was_broken:
            self._redial_at = time.monotonic() + _RETRY_AFTER_S
        elif time.monotonic() >= self._redial_at:
            self.connection.close()
            self._dial()
        return None

    def _dial(self) -> None:
        try:
            self.connection = Connection(self._endpoint, self._keys)
        except zmq.ZMQError as error:
            raise Refused(f"Cannot connect to {self._endpoint}: {error.strerror}.") from error
        self.connection.send(self._hello)
        self._redial_at = time.monotonic() + self._patience_s

    def _read(self, frames: list[Buffer]) -> wire.Welcome:
        try:
            answer = decode_from_server(frames)
        except wire.VersionError as error:
            raise Refused(
                f"The server at {self._endpoint} speaks another protocol version: {error}. "
                "Install the same policyloop release on both machines."
            ) from error
        except wire.WireError as error:
            self._redial_at = time.monotonic() + _RETRY_AFTER_S
            raise Garbled(f"The program at {self._endpoint} is not a policyloop server ({error}).") from error
        if isinstance(answer, wire.Welcome):
            return answer
        reason = answer.message if isinstance(answer, wire.Error) else "It did not answer hello with welcome."
        raise Refused(f"The server at {self._endpoint} refused this client. {reason}")


def _no_answer(endpoint: str, timeout_s: float, reached: bool) -> str:
    if reached:
        return (
            f"The program at {endpoint} did not answer within {timeout_s:g} s: it is frozen, or it is "
            "not a policyloop server, or link.keys is missing or not one of its own. Check the address, or "
            "start one: policyloop serve policy=... bind=ADDRESS"
        )
    return (
        f"No policy server answered at {endpoint} within {timeout_s:g} s. "
        f"Check the address, or start one: policyloop serve policy=... bind={endpoint}"
    )
