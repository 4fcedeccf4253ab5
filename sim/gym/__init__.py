"""Gymnasium in both directions: its environments as backends, and our tasks as environments.

Importing this registers the tasks.
"""

import gymnasium

from policyloop.sim.tasks.conveyor import Conveyor
from policyloop.sim.tasks.pick_place import PickPlace
from policyloop.sim.tasks.push import Push

for _task in (PickPlace, Conveyor, Push):
    gymnasium.register(
        f"policyloop/{_task.__name__}-v0",
        entry_point="policyloop.sim.gym.env:TaskEnv",
        max_episode_steps=_task.max_ticks,
        kwargs={"task": _task()},
    )
