"""Ask a policy of ours for one chunk, as another project's client does. It imports nothing of policyloop.

policyloop serve protocol=openpi
python examples/other_clients.py openpi [ws://127.0.0.1:8000]    # needs openpi-client

policyloop serve protocol=groot
python examples/other_clients.py groot [tcp://127.0.0.1:5555]    # needs pyzmq and msgpack-numpy

The actions have passed no safety stage. msgpack-numpy can unpickle, so ask only a server that you trust.
"""

import sys

import numpy as np

STATE = np.array([0, -0.5, 0.5, 1, 0, 0.5], np.float32)  # Five joints in radians, and the gripper's opening.
IMAGES = {name: np.zeros((480, 640, 3), np.uint8) for name in ("front", "wrist")}
TASK = "Put the cube on the pad."


def ask_as_openpi(address: str = "ws://127.0.0.1:8000") -> np.ndarray:
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    return WebsocketClientPolicy(address).infer({"state": STATE, "images": IMAGES, "prompt": TASK})["actions"]


def ask_as_groot(address: str = "tcp://127.0.0.1:5555") -> np.ndarray:
    import msgpack_numpy
    import zmq

    observation = {  # Each has an axis for the batch, and one for time.
        "video": {name: image[None, None] for name, image in IMAGES.items()},
        "state": {"single_arm": STATE[None, None, :5], "gripper": STATE[None, None, 5:]},
        "language": {"annotation.human.task_description": [[TASK]]},
    }
    with zmq.Context() as context, context.socket(zmq.REQ) as asker:
        asker.rcvtimeo, asker.linger = 60_000, 0
        asker.connect(address)
        asker.send(msgpack_numpy.packb({"endpoint": "get_action", "data": {"observation": observation}}))
        reply = msgpack_numpy.unpackb(asker.recv())
    if "error" in reply:
        sys.exit(reply["error"])
    return np.hstack([reply[0]["single_arm"][0], reply[0]["gripper"][0]])


CLIENTS = {"openpi": ask_as_openpi, "groot": ask_as_groot}
if len(sys.argv) not in (2, 3) or sys.argv[1] not in CLIENTS:
    sys.exit(__doc__)
chunk = CLIENTS[sys.argv[1]](*sys.argv[2:])
print(f"{len(chunk)} rows. The first:", *chunk[0].round(3))
