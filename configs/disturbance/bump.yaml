# A force pushes the arm sideways for four ticks
_target_: sim.disturbances.Bump
