# The scripted controller, with pauses that it times by a hidden count
_target_: policyloop.sim.pausing.PausingExpert
task: ${task}
rows: 32  # Actions in a chunk
pause_ticks: 8  # On first nearing the cube, and on first holding it
rate_hz: ${oc.select:backend.rate_hz,null}  # As in the simulator
kp: ${oc.select:backend.kp,null}  # As in the simulator
kd: ${oc.select:backend.kd,null}  # As in the simulator
grippers: ${oc.select:backend.grippers,null}  # As in the simulator
