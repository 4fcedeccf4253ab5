"""Run one episode with a policy of your own: this one swings the base towards 0.5 rad."""

import numpy as np

from robot import Policy, PolicySpec, Request, RobotSpec, run_episode
from sim.backend import SimBackend
from sim.tasks.pick_place import PickPlace


class Swing(Policy):
    def __init__(self, robot: RobotSpec) -> None:
        self.spec = PolicySpec.for_robot(robot, name="swing", chunk_rows=16)

    def plan(self, request: Request) -> np.ndarray:  # request.images["front"] is the camera's view
        goal = np.append(0.5, request.state[1:])
        return np.linspace(request.state, goal, 17)[1:]


with SimBackend(PickPlace()) as backend:
    print(run_episode(backend, Swing(backend.spec), strategy="async", latency_ms=100, max_ticks=60))
    print("shoulder_pan:", backend.observe().state[0])
