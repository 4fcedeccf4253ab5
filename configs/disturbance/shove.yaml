# Move the ungrasped cube 4 to 9 cm during the approach
_target_: policyloop.sim.disturbances.Shove
