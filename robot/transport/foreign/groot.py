"""GR00T's ZeroMQ protocol in its three generations: the modality config, a client and a server."""

import logging
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Annotated, Any

import msgspec
import numpy as np
import zmq
from msgspec import Meta, Struct

from policyloop.robot.spec import Array, Channel
from policyloop.robot.transport.foreign.host import EXTRAS, ClientState, Host, explain, sensor_key
from policyloop.robot.transport.foreign.packing import Form, entry, numbers, pack, unpack
from policyloop.robot.transport.foreign.peer import Peer, Timeouts
from policyloop.robot.transport.keys import api_key, matches
from policyloop.robot.transport.messages import MAX_MESSAGE_BYTES, WireError
from policyloop.robot.transport.sockets import bind_endpoint, connect_endpoint, listen

log = logging.getLogger(__name__)

_MODALITIES = ("video", "state", "action", "language")

_LANGUAGE = "annotation.human.task_description"
_USUAL_CHUNK_LENGTH = 16
"""Declared for a policy that does not say how many actions it predicts."""
_MAX_BATCH = 256
_WAKE_MS = 200


class Generation(StrEnum):
    """N1.5 has flat keys such as `state.gripper`. Later ones nest them, and add a batch axis."""

    N1_5 = "n1.5"
    N1_6 = "n1.6"
    N1_7 = "n1.7"

    @property
    def form(self) -> Form:
        return Form.ND if self is Generation.N1_7 else Form.NPY

    @property
    def marker(self) -> str:
        return "__ModalityConfig__" if self is Generation.N1_7 else "__ModalityConfig_class__"


class Modality(Struct):
    """Step offsets, and names. In memory the names never have N1.5's prefix."""

    delta_indices: Annotated[
        list[Annotated[int, Meta(ge=-10_000, le=10_000)]], Meta(min_length=1, max_length=10_000)
    ]
    modality_keys: Annotated[list[str], Meta(max_length=256)]


def write_config(modalities: Mapping[str, Modality], generation: Generation) -> dict[str, Any]:
    def written(kind: str, modality: Modality) -> Any:
        if generation is not Generation.N1_5:
            return msgspec.to_builtins(modality)
        keys = [key if kind == "language" else f"{kind}.{key}" for key in modality.modality_keys]
        return msgspec.json.encode(Modality(modality.delta_indices, keys)).decode()

    return {kind: {generation.marker: True, "as_json": written(kind, it)} for kind, it in modalities.items()}


def read_config(reply: Any) -> tuple[Generation, dict[str, Modality]]:
    """A modality that the server leaves out has no keys."""
    action = entry(reply, "action")
    if isinstance(entry(action, "as_json"), str):
        generation = Generation.N1_5
    else:
        generation = Generation.N1_7 if Generation.N1_7.marker in action else Generation.N1_6
    return generation, {
        kind: _modality(kind, entry(reply[kind], "as_json")) if kind in reply else Modality([0], [])
        for kind in _MODALITIES
    }


def groups(
    channels: Sequence[Channel], arm: str = "single_arm", hand: str = "gripper"
) -> dict[str, list[int]]:
    """The indices in each of the channels' groups. Those with none are split as GR00T's SO-100 is."""
    found: dict[str, list[int]] = {}
    for index, channel in enumerate(channels):
        found.setdefault(channel.group or (hand if channel.is_gripper else arm), []).append(index)
    return found


def _modality(kind: str, given: object) -> Modality:
    try:
        if not isinstance(given, str):
            return msgspec.convert(given, Modality)
        modality = msgspec.json.decode(given, type=Modality)
    except (msgspec.DecodeError, RecursionError) as error:
        raise WireError(f"its {kind} config cannot be read ({error})") from error
    return Modality(modality.delta_indices, [key.removeprefix(f"{kind}.") for key in modality.modality_keys])


class GrootPeer(Peer):
    """Connects at once, and learns the server's `generation` and `modalities`."""

    def __init__(self, address: str, timeouts: Timeouts | None = None) -> None:
        self._endpoint = connect_endpoint(address)
        super().__init__("GR00T", self._endpoint, timeouts)
        self._sockets: tuple[zmq.Socket[bytes], zmq.Socket[bytes]] | None = None
        self.generation = Generation.N1_7  # The first request has no arrays, so it suits every generation.
        with self.connecting() as timeout_s:
            self.generation, self.modalities = read_config(self.call("get_modality_config", None, timeout_s))

    def call(self, endpoint: str, data: object, timeout_s: float) -> Any:
        """Use it within `inferring`."""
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


class GrootServer:
    """A server that GR00T's clients can use. Actions go back in the generation that asked for them.

    The protocol names no clients, so all of them share one memory for each place in a batch.
    """

    def __init__(
        self,
        host: Host,
        bind: str = "127.0.0.1:5555",
        generation: Generation = Generation.N1_7,
        *,
        insecure: bool = False,
    ) -> None:
        self._host, self._generation, self._key = host, generation, api_key()
        self._state, self._action = groups(host.spec.state), groups(host.spec.action)
        # The protocol has no other modality that holds numbers, so a sensor is one more key of the state.
        self._sensors = {sensor.name: sensor_key(sensor, self._state) for sensor in host.spec.sensors}
        self._has_warned = False
        self._clients: defaultdict[int, ClientState] = defaultdict(ClientState)
        self._socket = listen(bind_endpoint(bind, insecure=insecure), zmq.REP)
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self._stopping, self._in_use = False, threading.Lock()

    def serve_forever(self) -> None:
        with self._in_use:
            while not self._stopping:
                if self._socket.poll(_WAKE_MS):
                    self._socket.send(self._answer(self._socket.recv_multipart()[0]))

    def close(self) -> None:
        self._stopping = True
        with self._in_use:
            self._socket.context.destroy(linger=0)

    def _answer(self, message: bytes) -> bytes:
        forms = [self._generation.form]
        try:
            reply = self._dispatch(unpack(message, forms.append))
        except Exception as error:  # noqa: BLE001 (The client is told, in GR00T's way.)
            reply = {"error": explain(error).encode(errors="backslashreplace").decode()}
        return pack(reply, Form.ND if forms[-1] is Form.ND else Form.NPY)

    def _dispatch(self, request: object) -> object:
        if not isinstance(request, dict):
            raise WireError("a request is a map")
        if self._key and not matches(request.get("api_token"), self._key):
            raise WireError("Unauthorized: Invalid API token")
        match request.get("endpoint", "get_action"):
            case "ping":
                return {"status": "ok", "message": f"policyloop is serving '{self._host.spec.name}'"}
            case "get_modality_config":
                return write_config(self._modalities(), self._generation)
            case "reset":
                self._clients.clear()
                return {EXTRAS: True}
            case "get_action":
                return self._get_action(entry(request, "data"))
            case other:  # "kill" too: a client may not stop a server that an arm depends on.
                raise WireError(f"Unknown endpoint: {other!s:.80}")

    def _modalities(self) -> dict[str, Modality]:
        spec = self._host.spec
        length = _USUAL_CHUNK_LENGTH if spec.rows_vary else spec.chunk_rows
        return {
            "video": Modality(list(spec.history), list(self._host.cameras.values())),
            "state": Modality(list(spec.history), [*self._state, *self._sensors.values()]),
            "action": Modality(list(range(length)), list(self._action)),
            "language": Modality([0], [_LANGUAGE]),
        }

    def _get_action(self, data: Any) -> object:
        batched = isinstance(data, dict) and "observation" in data
        observation = data["observation"] if batched else data
        nested = isinstance(observation, dict) and "state" in observation

        def find(kind: str, name: str) -> Array:
            value = entry(entry(observation, kind), name) if nested else entry(observation, f"{kind}.{name}")
            if not isinstance(value, np.ndarray) or value.ndim != (4 if kind == "video" else 2) + batched:
                axes = ("batch, " if batched else "") + (
                    "time, h, w, 3" if kind == "video" else "time, joints"
                )
                raise WireError(f"the {kind} '{name}' must be an array of ({axes})")
            return value if batched else value[None]

        states = self._joined({group: numbers(find("state", group), group) for group in self._state})
        videos = {name: find("video", theirs) for name, theirs in self._host.cameras.items()}
        if any(len(video) != len(states) for video in videos.values()):
            raise WireError("the video and the state differ in batch size")
        sent = [*observation["state"]] if nested and self._sensors else list(observation)
        readings = {
            n: find("state", key) for n, key in self._sensors.items() if {key, f"state.{key}"} & {*sent}
        }
        if any(len(reading) != len(states) for reading in readings.values()):
            raise WireError("a sensor and the state differ in batch size")
        replies = []
        for place, state in enumerate(states):
            self._clients[place].advance(data.get("options"))
            images = {name: list(video[place]) for name, video in videos.items()}
            sensors = {name: list(reading[place]) for name, reading in readings.items()}
            text = _text(observation, place)
            replies.append(self._host.plan(self._clients[place], list(state), images, text, sensors))
        chunks, extras = zip(*replies, strict=True)
        stacked = np.stack([chunk[: min(map(len, chunks))] for chunk in chunks]) if batched else chunks[0]
        prefix = "" if nested else "action."
        actions = {prefix + group: stacked[..., columns] for group, columns in self._action.items()}
        info = {name: [each.get(name) for each in extras] for place in extras for name in place}
        if info and not batched and not self._has_warned:
            self._has_warned = True
            log.warning(
                "GR00T N1.5's replies hold only actions, so the policy's %s are not sent.", list(info)
            )
        return [actions, info] if batched else actions

    def _joined(self, parts: dict[str, Array]) -> Array:
        batch, steps = next(iter(parts.values())).shape[:2] if parts else (1, 1)
        if not 1 <= batch <= _MAX_BATCH or steps > len(self._host.spec.history):
            raise WireError(
                f"a batch of {batch} with {steps} time steps is more or less than the policy takes"
            )
        states = np.empty((batch, steps, len(self._host.spec.state)))
        for group, columns in self._state.items():
            if parts[group].shape != (wanted := (batch, steps, len(columns))):
                raise WireError(f"the state '{group}' has the shape {parts[group].shape}, not {wanted}")
            states[..., columns] = parts[group]
        return states


def _text(observation: dict[Any, Any], place: int) -> object:
    """Clients differ in their language key, and in how many lists they wrap the text in."""
    flat = {key: text for key, text in observation.items() if str(key).startswith(("annotation.", "task"))}
    language = observation.get("language", flat)
    for text in language.values() if isinstance(language, dict) else [language]:
        while isinstance(text, list) and text:
            text = text[min(place, len(text) - 1)]
        if not isinstance(text, str | list | None) or text:  # A client may fill in only one of its keys.
            return text
    return None
