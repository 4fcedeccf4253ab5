"""Evaluate the shipped policy on ten seeds. `policyloop report runs/pick_place` then shows the episodes."""

import policyloop as pl
from policyloop.sim.backend import SimBackend
from policyloop.sim.tasks.pick_place import PickPlace

results = pl.evaluate(SimBackend(PickPlace()), "pick_place", episodes=10, out="runs/pick_place", resume=True)
print(f"{results.summary.successes} of {results.summary.episodes} episodes succeeded.")
