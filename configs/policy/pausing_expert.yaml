# The scripted controller, with pauses that it times by a hidden count
_target_: policyloop.sim.pausing.PausingExpert
task: ${task}
rows: 32  # Actions in a chunk
pause_ticks: 8  # On first nearing the cube, and on first holding it
