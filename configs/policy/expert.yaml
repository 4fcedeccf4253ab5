# The task's scripted controller, which reads the simulator's true state
_target_: policyloop.sim.expert.ExpertPolicy
task: ${task}
rows: 32  # Actions in a chunk
