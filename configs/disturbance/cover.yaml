# One camera goes dark for a while
_target_: policyloop.sim.disturbances.Cover
camera: front  # One of backend.cameras
ticks: 15  # How long it stays covered
