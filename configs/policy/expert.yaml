# The task's scripted controller, which reads the simulator's true state
_target_: policyloop.sim.expert.ExpertPolicy
task: ${task}
rows: 32  # Actions in a chunk
rate_hz: ${oc.select:backend.rate_hz,null}  # As in the simulator
kp: ${oc.select:backend.kp,null}  # As in the simulator
kd: ${oc.select:backend.kd,null}  # As in the simulator
grippers: ${oc.select:backend.grippers,null}  # As in the simulator
