"""franka-sim, run in its own environment. It prints the arm's true pose, and SIGUSR1 raises a reflex."""

import signal
import threading
import time

from franka_sim import FrankaSimServer

server = FrankaSimServer(enforce_motion_limits=True, gripper_object_width=0.03)


def print_poses():
    while True:
        time.sleep(0.01)
        if state := server.physics_sim.get_robot_state():
            print("pose", *state["q"], flush=True)


signal.signal(signal.SIGUSR1, lambda *_: server._abort_on_communication_violation(0))
threading.Thread(target=print_poses, daemon=True).start()
server.start()
