"""A client's lasting tie to one policy: it outlives connections, and decides when to give up."""

import logging
import secrets
import time
from collections.abc import Sequence
from typing import NoReturn

from policyloop.robot.errors import LinkFault
from policyloop.robot.spec import PolicySpec, RobotSpec
from policyloop.robot.transport import messages as wire
from policyloop.robot.transport.arrays import Buffer
from policyloop.robot.transport.codec import decode_from_server, encode
from policyloop.robot.transport.handshake import Garbled, Handshake, Peer, Refused, first_handshake

_HELLO_PATIENCE_S = 2.0
_FAIR_CHANCE_S = 1.0
"""How long a handshake may take even when the outage has used up its time."""
_LONGEST_COUNTED_PAUSE_S = 1.0

log = logging.getLogger(__name__)


class Session:
    """Reconnects without blocking, as `receive` is called. Once it has raised `LinkFault` it always does.

    An outage lasts from a setback until the model next answers. A handshake alone does not end it,
    or a hung model behind a lively server would never be reported.
    """

    def __init__(
        self, peer: Peer, offer: wire.Offer | None, connect_timeout_s: float, reconnect_timeout_s: float
    ) -> None:
        self._peer, self._endpoint = peer, peer.endpoint
        self._reconnect_timeout_s = reconnect_timeout_s
        self._connect_timeout_s = connect_timeout_s
        self._hello = wire.Hello(token=secrets.token_hex(16), shared=offer)
        self._connection, self.welcome = first_handshake(peer, self._hello, connect_timeout_s)
        self._adapts = self.welcome.spec is None
        self._handshake: Handshake | None = None
        self._handshake_s = 0.0
        self._outage_s: float | None = None
        self._cause = self._garbled = ""
        self._counted_until = time.monotonic()
        self._fault: str | None = None

    def meet(self, robot: RobotSpec) -> None:
        """Say hello again with `robot`, if the policy needs that."""
        if self._adapts:
            self._hello.robot = robot
            connection, welcome = first_handshake(self._peer, self._hello, self._connect_timeout_s)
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
            self._shake_hands(timeout_s)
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
            self._handshake = Handshake(self._peer, self._hello, _HELLO_PATIENCE_S)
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

    def _shake_hands(self, timeout_s: float) -> None:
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
        elif self._handshake_s > _FAIR_CHANCE_S:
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
                f"No plan from the policy server at {self._endpoint} for {self._reconnect_timeout_s:g} s "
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
