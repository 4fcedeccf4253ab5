"""Your own loop, robot and clock, with policyloop's scheduler, monitor and safety stage inside it."""

import policyloop as pl
from policyloop.sim.backend import SimBackend
from policyloop.sim.tasks.pick_place import PickPlace

policy, monitor = pl.load_policy("pick_place"), pl.load_monitor("pick_place")
with (
    SimBackend(PickPlace()) as robot,
    pl.Controller(robot.spec, policy, monitor=monitor, clock="virtual", latency_ms=100) as controller,
):
    robot.reset(seed=0)
    controller.reset(seed=0, instruction=robot.instruction)
    while (observation := robot.observe()).success is None:
        step = controller.step(observation)
        robot.act(step.command)  # It has passed the safety stage.
        if step.tick + 1 == robot.max_ticks:
            break
print("Success:", observation.success)
