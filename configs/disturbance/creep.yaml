# The ungrasped cube slides slowly away, early in the approach
_target_: policyloop.sim.disturbances.Creep
distance: 0.05  # In metres
ticks: 20  # How long it takes
