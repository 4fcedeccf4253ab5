# The held cube slips from the grip during the carry
_target_: sim.disturbances.Slip
