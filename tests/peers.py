"""Stand-ins for other projects' servers on real sockets. They share no code with our codecs."""

import io
import json
import threading
from contextlib import closing, contextmanager, suppress

import msgspec
import numpy as np
import zmq
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from policyloop.robot.transport.foreign.host import Host

HANG, DIE = object(), object()


def dumps(message, form="pi"):
    def written(array):
        if form == "npy":
            np.save(file := io.BytesIO(), array)
            return {"__ndarray_class__": True, "as_npy": file.getvalue()}
        marks = {b"__ndarray__": True} if form == "pi" else {b"nd": True, b"kind": b""}
        dtype = {b"dtype" if form == "pi" else b"type": array.dtype.str}
        return {**marks, **dtype, b"shape": array.shape, b"data": array.tobytes()}

    return message if isinstance(message, str | bytes) else msgspec.msgpack.encode(message, enc_hook=written)


def loads(message, form="pi"):
    """Like the real servers, it knows arrays of one form only."""

    def read(node):
        if isinstance(node, list):
            return list(map(read, node))
        if not isinstance(node, dict):
            return node
        if form == "npy" and "as_npy" in node:
            return np.load(io.BytesIO(node["as_npy"]))
        if dtype := node.get({"pi": b"dtype", "nd": b"type"}.get(form)):
            return np.ndarray(node[b"shape"], dtype, node[b"data"])
        return {key: read(item) for key, item in node.items()}

    return read(msgspec.msgpack.decode(message))


@contextmanager
def websocket_peer(answer, metadata=None, **options):
    """Gives its address, and the requests that it has had."""
    requests = []

    def attend(client):
        with suppress(ConnectionClosed):
            client.send(dumps(metadata or {}))
            for message in client:
                requests.append(loads(message))
                if (reply := answer(requests[-1])) is DIE:
                    client.socket.shutdown(2)
                elif reply is not HANG:
                    client.send(dumps(reply))

    with serve(attend, "127.0.0.1", 0, max_size=None, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}", requests


def modality_config(generation, video=(0,), state=("arm", "gripper"), action=("arm", "gripper")):
    def wrapped(kind, steps, keys):
        if generation == "n1.5":
            keys = [key if kind == "language" else f"{kind}.{key}" for key in keys]
        body = {"delta_indices": list(steps), "modality_keys": list(keys)}
        marker = "__ModalityConfig__" if generation == "n1.7" else "__ModalityConfig_class__"
        later = {**body, "action_configs": None}
        return kind, {marker: True, "as_json": json.dumps(body) if generation == "n1.5" else later}

    wants = [("video", video, ["eye"]), ("state", [0], state), ("action", range(4), action)]
    return dict(wrapped(*want) for want in [*wants, ("language", [0], ["annotation.task"])])


@contextmanager
def groot_peer(answer, generation="n1.7", config=None):
    requests, stop = [], threading.Event()
    form = "nd" if generation == "n1.7" else "npy"
    fixed = {"get_modality_config": config or modality_config(generation), "reset": {}}
    socket = zmq.Context().socket(zmq.REP)
    port = socket.bind_to_random_port("tcp://127.0.0.1")

    def attend():
        while not stop.is_set():
            if socket.poll(20):
                requests.append(request := loads(socket.recv(), form))
                reply = (
                    fixed[request["endpoint"]] if request["endpoint"] in fixed else answer(request["data"])
                )
                if reply is HANG:
                    stop.wait()
                if reply is HANG or reply is DIE:
                    break
                socket.send(dumps(reply, form))
        socket.context.destroy(linger=0)

    thread = threading.Thread(target=attend)
    thread.start()
    try:
        yield f"tcp://127.0.0.1:{port}", requests
    finally:
        stop.set()
        thread.join()


@contextmanager
def hosting(kind, policy, *arguments, **host_keys):
    """One of our own servers for another project's clients."""
    with closing(kind(Host(policy, **host_keys), "127.0.0.1:*", *arguments)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.address
