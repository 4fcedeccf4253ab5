"""LeRobot's remote-inference protocol, version 1, as a client: MessagePack envelopes over Zenoh.

A server describes its deployment, admits one session at a time, and answers each observation with a chunk.
Arrays are decoded from their dtype, shape and bytes, so nothing that a server sends can run code.
"""

import json
import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import Annotated, Any, Literal, TypeVar
from uuid import uuid4

import msgspec
import numpy as np
from msgspec import Meta, Struct

from policyloop.robot.errors import ConfigError, PolicyFault, setting, unknown_name
from policyloop.robot.extras import explain_missing_extras
from policyloop.robot.spec import Array
from policyloop.robot.transport.codec import check_bounds
from policyloop.robot.transport.foreign.packing import entry, plain_array
from policyloop.robot.transport.foreign.peer import SESSIONS, Peer, Timeouts
from policyloop.robot.transport.messages import WireError

log = logging.getLogger(__name__)
T = TypeVar("T")

_ROOT = "lerobot/inference/v1/deployments"
_MARKER = "__lerobot_type__"
_SEGMENT = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}\Z"
_POLL_S = 0.01
_FAREWELL_S = 1.0
_LONGEST_GRACE_S = 30.0

Segment = Annotated[str, Meta(pattern=_SEGMENT)]


class Feature(Struct, frozen=True):
    """One of the server's inputs, or its action. `names` are those of a vector's entries, if it says."""

    name: str
    shape: tuple[Annotated[int, Meta(gt=0, le=16384)], ...]
    dtype: Literal["bool", "uint8", "int32", "int64", "float32", "float64"]
    kind: Literal["tensor", "rgb"]
    names: tuple[str, ...]
    semantics: str

    def __post_init__(self) -> None:
        if self.kind == "rgb" and self.shape[2:] != (3,):
            raise ValueError(f"the image '{self.name}' has the shape {self.shape}")
        if self.names and self.shape != (len(self.names),):
            raise ValueError(f"'{self.name}' has {len(self.names)} names for the shape {self.shape}")


class Capabilities(Struct, frozen=True):
    modes: tuple[str, ...]
    execution_steps: Annotated[int, Meta(gt=0)]
    action_interval: Annotated[float, Meta(gt=0)]
    features: tuple[Feature, ...]
    action_feature: Feature


class Descriptor(Struct, frozen=True):
    """What a running server says of itself. `artifact_identity` is a hash of its weights and settings."""

    deployment: Segment
    instance_id: Segment
    artifact_identity: str
    semantics: str
    capabilities: Capabilities
    ready: bool
    failure: str | None = None


class _Envelope(Struct):
    version: Literal[1]
    message_type: str
    instance_id: str
    session_id: str
    generation: int
    request_id: str
    body: dict[str, Any]


class LeRobotPeer(Peer):
    """Connects at once, and holds the server's one session until `close` or the end of the process.

    With no `deployment` it takes the only one at `address`. `zenoh_config` is a file, such as for TLS.
    """

    def __init__(
        self,
        address: str,
        deployment: str | None = None,
        zenoh_config: str | None = None,
        timeouts: Timeouts | None = None,
    ) -> None:
        self._endpoint = _endpoint(address)
        if deployment is not None and not re.match(_SEGMENT, deployment):
            raise ConfigError(
                f"{setting('policy.deployment')} is letters, digits and _.-, not {deployment!r}."
            )
        super().__init__("LeRobot", self._endpoint, timeouts)
        with explain_missing_extras():
            self._zenoh = import_module("zenoh")
        self._config = self._configure(zenoh_config)
        self._session: Any = None
        self._declared: list[Any] = []
        self._replies: SimpleQueue[bytes | None] = SimpleQueue()
        self._instance_id = self._session_id = self._key_prefix = ""
        self._generation = self._sequence = 0
        self._is_alive = True
        with self.connecting() as timeout_s, self._as_os_errors():
            self._session = self._zenoh.open(self._config)
            SESSIONS.add(self)
            self.descriptor = self._describe(deployment, timeout_s)
            self._open(timeout_s)

    def reset(self, timeout_s: float) -> None:
        """Have the server forget the episode. Use it within `inferring`."""
        self._generation += 1
        self._control("reset", timeout_s)

    def infer(self, features: Mapping[str, Array], task: str, timeout_s: float) -> Any:
        """The chunk for these features, which have the declared shapes. Use it within `inferring`."""
        self._require_session()
        self._sequence += 1
        body = {
            "sequence": self._sequence,
            "artifact_identity": self.descriptor.artifact_identity,
            "observation_id": str(self._sequence),
            "capture_time": time.monotonic(),
            "task": task,
            "task_version": 0,
            "delay": 0,
            "features": {
                f.name: _written(features[f.name], f) for f in self.descriptor.capabilities.features
            },
        }
        request, due = self._envelope("observation", body), time.monotonic() + timeout_s
        with self._as_os_errors():
            # By default Zenoh drops a message that waits for a slow network, and nothing would tell us.
            blocking = self._zenoh.CongestionControl.BLOCK
            self._session.put(f"{self._key_prefix}/obs", _packed(request), congestion_control=blocking)
        while True:
            if (message := _take(self._replies, due)) is None:
                raise ConnectionError("it closed the connection, so it may have died")
            if (reply := _unpacked(message)).request_id == request.request_id:
                return _read(entry(self._checked(reply, "action").body, "canonical_actions"))

    def close(self) -> None:
        if self._session is None:
            return
        SESSIONS.discard(self)
        try:
            if self._session_id and self._is_alive:
                self._control("close", _FAREWELL_S)
        except (OSError, WireError, PolicyFault) as error:
            log.warning("%s did not end our session, so it stays busy for a while: %r", self.title, error)
        finally:
            session, self._session = self._session, None
            self._declared.clear()
            session.close()

    def _configure(self, file: str | None) -> Any:
        """Only the given address is used. Nothing is scouted for, and nothing listens."""
        settings = {
            "mode": "client",
            "connect/endpoints": [self._endpoint],
            "connect/timeout_ms": round(self._timeouts.connect_timeout_s * 800),
            "connect/exit_on_failure": True,
            "listen/endpoints": [],
            "scouting/multicast/enabled": False,
            "scouting/gossip/enabled": False,
            "transport/shared_memory/enabled": False,
        }
        try:
            config = self._zenoh.Config.from_file(file) if file else self._zenoh.Config()
            for key, value in settings.items():
                config.insert_json5(key, json.dumps(value))
        except self._zenoh.ZError as error:
            raise ConfigError(f"Zenoh cannot use {file or self._endpoint}: {_cause(error)}.") from error
        return config

    def _describe(self, deployment: str | None, timeout_s: float) -> Descriptor:
        replies = self._query(f"{_ROOT}/*/describe", self._envelope("describe", {}), timeout_s)
        found: list[Descriptor] = [
            _converted(self._checked(each, "descriptor").body, Descriptor) for each in replies
        ]
        chosen = {each.instance_id: each for each in found if deployment in (None, each.deployment)}
        if not chosen:
            raise unknown_name("deployment", str(deployment), [each.deployment for each in found])
        if len(chosen) > 1:
            raise ConfigError(
                f"{self.title} has the deployments {sorted(each.deployment for each in chosen.values())}. "
                f"Name one with {setting('policy.deployment')}, or give the address of one server."
            )
        (descriptor,) = chosen.values()
        if not descriptor.ready:
            raise self.refusal(descriptor.failure or "It is not ready.")
        if "chunk" not in descriptor.capabilities.modes:
            raise ConfigError(f"{self.title} needs 'chunk' among its execution.supported_modes.")
        return descriptor

    def _open(self, timeout_s: float) -> None:
        described, offered = self.descriptor, self.descriptor.capabilities
        self._instance_id = described.instance_id
        instance = f"{_ROOT}/{described.deployment}/instances/{described.instance_id}"
        body = {
            "expected_artifact": described.artifact_identity,
            "features": offered.features,
            "action_feature": offered.action_feature,
            "semantics": described.semantics,
            "action_interval": offered.action_interval,
            "mode": "chunk",
            "encoding": "raw",
        }
        due = time.monotonic() + _LONGEST_GRACE_S
        reply = self._query(f"{instance}/open", self._envelope("open", body), timeout_s)[0]
        if _blocker(reply) not in (None, "active_session"):
            log.warning("%s is ending the session of a client that has gone. Waiting for that.", self.title)
        while _blocker(reply) not in (None, "active_session") and time.monotonic() < due:
            time.sleep(0.2)
            reply = self._query(f"{instance}/open", self._envelope("open", body), timeout_s)[0]
        if _blocker(reply) == "active_session":
            raise ConfigError(f"{self.title} takes one client at a time, and has one. Stop that one first.")
        self._session_id = _converted(self._checked(reply, "accepted").session_id, Segment)
        self._key_prefix = prefix = f"{instance}/sessions/{self._session_id}"
        session = self._session
        self._declared = [
            session.declare_subscriber(f"{prefix}/act", self._handler(self._on_chunk)),
            # The server waits for this subscriber, although we ask for no text.
            session.declare_subscriber(f"{prefix}/language/result", self._handler(lambda _sample: None)),
            session.liveliness().declare_subscriber(
                f"{instance}/alive", self._handler(self._on_presence), history=True
            ),
            session.liveliness().declare_token(f"{prefix}/alive"),
        ]
        self._control("reset", timeout_s)
        with session.declare_publisher(f"{prefix}/obs") as publisher:
            self._await(lambda: publisher.matching_status.matching, time.monotonic() + timeout_s)

    def _control(self, operation: str, timeout_s: float) -> None:
        self._require_session()
        request = self._envelope("control", {"operation": operation})
        reply = self._checked(self._query(f"{self._key_prefix}/control", request, timeout_s)[0], "ack")
        if reply.body.get("applied_generation") != self._generation:
            raise WireError(f"it did not apply '{operation}'")

    def _query(self, key: str, request: _Envelope, timeout_s: float) -> list[_Envelope]:
        """One or more replies. A query may be repeated, since the server knows it by its id."""
        due, zenoh = time.monotonic() + timeout_s, self._zenoh
        options = {"target": zenoh.QueryTarget.ALL, "consolidation": zenoh.ConsolidationMode.NONE}

        def ask() -> list[_Envelope]:
            left_s = max(_POLL_S, due - time.monotonic())
            answers = self._session.get(key, payload=_packed(request), timeout=left_s, **options)
            return [_unpacked(answer.ok.payload.to_bytes()) for answer in answers if answer.ok is not None]

        replies = self._await(ask, due)
        if any(reply.request_id != request.request_id for reply in replies):
            raise WireError("it answers another request")
        return replies

    def _await(self, attempt: Callable[[], T], due: float) -> T:
        """Zenoh drops what is sent before the other side's declaration has arrived."""
        with self._as_os_errors():
            while not (result := attempt()):
                self._require_session()
                if time.monotonic() >= due:
                    raise TimeoutError
                time.sleep(_POLL_S)
        return result

    def _require_session(self) -> None:
        if self._session is None or not self._is_alive:
            raise ConnectionError("the session has ended, so it may have died")

    def _envelope(self, kind: str, body: dict[str, Any]) -> _Envelope:
        return _Envelope(1, kind, self._instance_id, self._session_id, self._generation, uuid4().hex, body)

    def _checked(self, reply: _Envelope, kind: str) -> _Envelope:
        if reply.message_type == "error":
            is_slow = reply.body.get("code") == "timeout"
            advice = ". Raise its execution.action_deadline_s." if is_slow else ""
            raise self.refusal(f"{reply.body.get('message')}{advice}")
        if reply.message_type != kind:
            raise WireError(f"its type is {reply.message_type!r:.40}, not '{kind}'")
        return reply

    def _handler(self, callback: Any) -> Any:
        """An indirect one has a thread of its own, which would keep the process from ending."""
        return self._zenoh.handlers.Callback(callback, indirect=False)

    def _on_chunk(self, sample: Any) -> None:
        self._replies.put(sample.payload.to_bytes())

    def _on_presence(self, sample: Any) -> None:
        if sample.kind == self._zenoh.SampleKind.DELETE:
            self._is_alive = False
            self._replies.put(None)

    @contextmanager
    def _as_os_errors(self) -> Iterator[None]:
        try:
            yield
        except self._zenoh.ZError as error:
            raise ConnectionError(_cause(error)) from error


def _endpoint(address: str) -> str:
    """Zenoh writes PROTOCOL/HOST:PORT. Our other addresses' spellings are taken too."""
    endpoint = address.strip().replace("://", "/", 1)
    endpoint = endpoint if "/" in endpoint else f"tcp/{endpoint}"
    if not re.fullmatch(r"(tcp|tls|quic)/[^/@\s]+:\d{1,5}|unixsock-stream/.+", endpoint):
        raise ConfigError(f"'{address}' is not a Zenoh endpoint. Write tcp/HOST:PORT or tls/HOST:PORT.")
    return endpoint


def _cause(error: Exception) -> str:
    """Without the places in Zenoh's source."""
    return re.sub(r" at /\S+\.rs:\d+\.?", "", str(error)).strip().rstrip(".!")


def _blocker(reply: _Envelope) -> object:
    details = reply.body.get("details") if reply.message_type == "error" else None
    return details.get("admission_blocker") if isinstance(details, dict) else None


def _take(queue: SimpleQueue[T], due: float) -> T:
    try:
        return queue.get(timeout=max(0.0, due - time.monotonic()))
    except Empty:
        raise TimeoutError from None


def _packed(envelope: _Envelope) -> bytes:
    return msgspec.msgpack.encode(envelope)


def _unpacked(message: bytes) -> _Envelope:
    check_bounds(message)
    try:
        return msgspec.msgpack.decode(message, type=_Envelope)
    except (msgspec.DecodeError, UnicodeError, TypeError) as error:
        raise WireError(f"the message is not LeRobot's envelope ({error})") from error


def _converted(value: object, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise WireError(str(error)) from error


def _written(array: Array, feature: Feature) -> dict[str, Any]:
    data = array.astype(np.dtype(feature.dtype).newbyteorder("<"), copy=False).tobytes()
    record = {_MARKER: feature.kind, "dtype": feature.dtype, "shape": feature.shape, "data": data}
    if feature.kind == "rgb":
        return {**record, "encoding": "raw", "channel_order": "RGB"}
    return {**record, "endianness": "little"}


def _read(record: object) -> Array:
    if entry(record, _MARKER) != "tensor" or entry(record, "dtype") != "float32":
        raise WireError("its actions are not a float32 tensor")
    dtype = ">f4" if entry(record, "endianness") == "big" else "<f4"
    return plain_array(dtype, entry(record, "shape"), entry(record, "data"))
