"""Draw docs/images/demo.png from one of the demo's seeds, played without and with the monitor."""

import cv2
import numpy as np

from policyloop import Step, run_episode
from policyloop.policies.flow.policy import FlowPolicy
from policyloop.policies.shipped import latent_monitor
from policyloop.robot.evaluation.video import panel
from policyloop.sim.backend import SimBackend
from policyloop.sim.disturbances import Shove
from policyloop.sim.tasks.pick_place import PickPlace

SEED, TICK = 1, 44


def main() -> None:
    policy = FlowPolicy(task="pick_place")
    panels = []
    with SimBackend(PickPlace(), Shove()) as backend:
        for title, monitor in {"no monitor": None, "monitor": latent_monitor(task="pick_place")}.items():
            steps: list[Step] = []
            run_episode(
                backend, policy, seed=SEED, horizon=32, latency_ms=100, monitor=monitor, on_step=steps.append
            )
            scene = backend.picture(steps[TICK].observation, 600, 420, shadows=True)
            panels.append(panel(scene, title, steps, TICK, length=110))
    cv2.imwrite("docs/images/demo.png", np.hstack(panels)[..., ::-1])


if __name__ == "__main__":
    main()
