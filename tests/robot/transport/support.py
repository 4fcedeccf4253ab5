"""A policy that tests can steer, and helpers. Run as a script, it serves that policy."""

import os
import sys
import threading
import time

import numpy as np
from msgspec.structs import replace

from policyloop import Camera, Channel, Frame, Policy, PolicySpec, Request
from policyloop.robot.transport.server import PolicyServer

PATIENCE_S = 30.0
CHANNELS = (Channel("elbow", low=-1.0, high=1.0), Channel("grip", "opening"))
SPEC = PolicySpec(
    name="probe",
    rate_hz=30.0,
    state=CHANNELS,
    action=CHANNELS,
    cameras=(Camera("front", 160, 200),),
    chunk_rows=4,
    history=(-2, 0),
    methods=("rtc",),
    fingerprint="first",
)


class Probe(Policy):
    """Returns one row: the tick, and how many plans this client's memory has seen. Obeys the instruction."""

    def __init__(self, fingerprint="first"):

        self.spec = replace(SPEC, fingerprint=fingerprint)
        self.requests = []
        self.threads = set()
        self.waiting = threading.Event()
        self.release = threading.Event()
        self.chunk = None

    def plan(self, request):
        self.requests.append(request)
        self.threads.add(threading.get_ident())
        match request.instruction:
            case "wait":
                self.waiting.set()
                self.release.wait(4 * PATIENCE_S)
            case "slow":
                time.sleep(0.3)
            case "raise":
                raise ValueError("the gears slipped")
            case "exit":
                sys.exit("the gears slipped")
        request.memory["plans"] = request.memory.get("plans", 0) + 1
        return np.array([[request.tick, request.memory["plans"]]]) if self.chunk is None else self.chunk

    @property
    def ticks(self):
        return [request.tick for request in self.requests]


def make_request(tick=0, instruction="", **changes):
    state = np.zeros(2, np.float32)
    history = (Frame(tick - 2, state, {}), Frame(tick, state, {}))
    return Request(
        **{"tick": tick, "state": state, "history": history, "instruction": instruction, **changes}
    )


def plan(client, tick=0, instruction=""):
    request_id = client.send(make_request(tick, instruction))
    reply = client.receive(PATIENCE_S)
    assert reply.request_id == request_id
    return reply


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


if __name__ == "__main__":
    watchdog = threading.Timer(6 * PATIENCE_S, os._exit, [1])
    watchdog.daemon = True
    watchdog.start()
    try:
        with PolicyServer(Probe(sys.argv[2]), sys.argv[1]) as server:
            print(server.address, flush=True)
            server.serve_forever()
    except KeyboardInterrupt:
        sys.exit(130)
