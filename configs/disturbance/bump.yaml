# A force pushes the arm sideways for four ticks
_target_: policyloop.sim.disturbances.Bump
