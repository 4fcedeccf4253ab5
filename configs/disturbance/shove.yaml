# Move the ungrasped cube 4 to 9 cm during the approach
_target_: sim.disturbances.Shove
