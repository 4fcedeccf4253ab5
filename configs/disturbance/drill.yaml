# Shoves, nudges and drops, for demonstrations that show recovery
_target_: policyloop.sim.disturbances.Drill
