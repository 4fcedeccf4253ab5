# The held cube slips from the grip during the carry
_target_: policyloop.sim.disturbances.Slip
