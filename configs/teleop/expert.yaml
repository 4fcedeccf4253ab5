# In simulation, the task's expert takes over when the policy needs help
_target_: policyloop.sim.takeover.ExpertTakeover
task: ${task}
on_alarm: true  # When the monitor raises an alarm; a call for the operator is always answered
stall_s: 0.5  # When the arm gets nowhere for this long; null is never
stall_motion: 0.1  # Nowhere means that no joint ranges over this much, in its unit
after_ticks: null  # When the policy has been in control this long without finishing; null is never
keep_ticks: null  # Hand back after this many; null keeps the arm to the episode's end
rate_hz: ${oc.select:backend.rate_hz,null}  # As in the simulator
kp: ${oc.select:backend.kp,null}  # As in the simulator
kd: ${oc.select:backend.kd,null}  # As in the simulator
grippers: ${oc.select:backend.grippers,null}  # As in the simulator
