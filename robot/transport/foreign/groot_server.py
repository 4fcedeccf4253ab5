"""A server that GR00T's clients can use. Actions go back in the generation that asked for them."""

import threading
from collections import defaultdict
from typing import Any

import numpy as np
import zmq

from policyloop.robot.spec import Array
from policyloop.robot.transport.address import bind_endpoint
from policyloop.robot.transport.foreign.fields import entry, numbers
from policyloop.robot.transport.foreign.groot import Generation, Modality, groups, write_config
from policyloop.robot.transport.foreign.host import EXTRAS, Host, Visit, explain
from policyloop.robot.transport.foreign.keys import api_key, matches
from policyloop.robot.transport.foreign.packing import Form, pack, unpack
from policyloop.robot.transport.listener import listen
from policyloop.robot.transport.messages import WireError

_LANGUAGE = "annotation.human.task_description"
_USUAL_ROWS = 16
"""Declared for a policy that does not say how many it plans."""
_MAX_BATCH = 256
_WAKE_MS = 200


class GrootServer:
    """The protocol names no clients, so all of them share one memory for each place in a batch."""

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
        self._visits: defaultdict[int, Visit] = defaultdict(Visit)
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
                self._visits.clear()
                return {EXTRAS: True}
            case "get_action":
                return self._get_action(entry(request, "data"))
            case other:  # "kill" too: a client may not stop a server that an arm depends on.
                raise WireError(f"Unknown endpoint: {other!s:.80}")

    def _modalities(self) -> dict[str, Modality]:
        spec = self._host.spec
        rows = _USUAL_ROWS if spec.rows_vary else spec.chunk_rows
        return {
            "video": Modality(list(spec.history), list(self._host.cameras.values())),
            "state": Modality(list(spec.history), list(self._state)),
            "action": Modality(list(range(rows)), list(self._action)),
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
        chunks = []
        for place, state in enumerate(states):
            self._visits[place].advance(data.get("options"))
            images = {name: list(video[place]) for name, video in videos.items()}
            chunks.append(
                self._host.plan(self._visits[place], list(state), images, _text(observation, place))
            )
        rows = np.stack([chunk[: min(map(len, chunks))] for chunk in chunks]) if batched else chunks[0]
        prefix = "" if nested else "action."
        actions = {prefix + group: rows[..., columns] for group, columns in self._action.items()}
        return [actions, {}] if batched else actions

    def _joined(self, parts: dict[str, Array]) -> Array:
        batch, steps = next(iter(parts.values())).shape[:2] if parts else (1, 1)
        if not 1 <= batch <= _MAX_BATCH or steps > len(self._host.spec.history):
            raise WireError(f"a batch of {batch} with {steps} time steps is more or less than can be planned")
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
