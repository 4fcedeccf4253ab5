"""Run one simulated episode against another project's server:

python examples/other_servers.py openpi ws://127.0.0.1:8000
python examples/other_servers.py groot tcp://127.0.0.1:5555
python examples/other_servers.py starvla ws://127.0.0.1:10093

Without an address, a stand-in speaks the protocol and swings the base towards 0.5 rad.
"""

import sys
import threading

import numpy as np
from robot.transport.foreign.groot_server import GrootServer
from robot.transport.foreign.openpi_server import OpenPiServer
from websockets.sync.server import ServerConnection, serve

from policies.remote.groot import GrootPolicy
from policies.remote.openpi import OpenPiPolicy
from policies.remote.starvla import StarVlaPolicy
from robot import AdaptivePolicy, Request, RobotSpec, run_episode
from robot.transport.foreign.host import Host
from robot.transport.foreign.packing import Form, pack, unpack
from sim.backend import SimBackend
from sim.tasks.pick_place import PickPlace

CLIENTS = {"openpi": OpenPiPolicy, "groot": GrootPolicy, "starvla": StarVlaPolicy}


def swing(state: np.ndarray) -> np.ndarray:
    return np.linspace(state, [0.5, *state[1:]], 9)[1:]


class Model(AdaptivePolicy):
    name = "swing"

    def plan(self, request: Request) -> np.ndarray:
        return swing(request.state)


def answer_as_starvla(client: ServerConnection) -> None:
    client.send(pack({"env": "starvla_policy_server"}, Form.PI))
    for message in client:
        actions = np.stack([swing(example["state"][0]) for example in unpack(message)["examples"]])
        client.send(pack({"status": "ok", "ok": True, "data": {"actions": actions}}, Form.PI))


def start_stand_in(project: str, robot: RobotSpec) -> str:
    if project == "starvla":
        server = serve(answer_as_starvla, "127.0.0.1", 0)
        address = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
    else:
        server = (OpenPiServer if project == "openpi" else GrootServer)(Host(Model(), robot), "127.0.0.1:*")
        address = server.address
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return address


if len(sys.argv) < 2 or sys.argv[1] not in CLIENTS:
    sys.exit(__doc__)
with SimBackend(PickPlace()) as backend:
    address = sys.argv[2] if len(sys.argv) > 2 else start_stand_in(sys.argv[1], backend.spec)
    policy = CLIENTS[sys.argv[1]](address)
    try:
        print(run_episode(backend, policy, strategy="sync", max_ticks=25))
    finally:
        policy.server.close()
    print("shoulder_pan:", backend.observe().state[0])
