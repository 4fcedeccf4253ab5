"""Bare pyzmq, as the floor: the arrays as frames of one message, with no copy, header or check."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import zmq

from benchmarks.performance.peers.workload import HOST, ROWS, Ask, Scene, Workload
from policyloop.robot.spec import Array


@contextmanager
def serve(workload: Workload) -> Iterator[str]:
    context = zmq.Context()
    router = context.socket(zmq.ROUTER)
    port = router.bind_to_random_port(f"tcp://{HOST}")

    def answer() -> None:
        with router, suppress(zmq.ContextTerminated):
            while True:
                route, state, *frames = router.recv_multipart(copy=False)
                images = [np.frombuffer(f.buffer, np.uint8).reshape(workload.image_shape) for f in frames]
                chunk = workload.plan(np.frombuffer(state.buffer, np.float32), images[0])
                router.send_multipart([route, chunk], copy=False)

    threading.Thread(target=answer).start()
    try:
        yield f"tcp://{HOST}:{port}"
    finally:
        context.term()


@contextmanager
def connect(workload: Workload, address: str) -> Iterator[Ask]:
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.connect(address)

        def ask(scene: Scene) -> Array:
            dealer.send_multipart([scene.state, *scene.images.values()], copy=False)
            return np.frombuffer(dealer.recv(copy=False).buffer, np.float32).reshape(ROWS, -1)

        yield ask
