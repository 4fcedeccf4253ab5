# An SO-101 in MuJoCo, or your own MJCF scene
_target_: policyloop.sim.backend.SimBackend
task: ${task}
disturbance: ${disturbance}
model: null  # An MJCF file to load in place of the task's scene
cameras: null  # Such as [front]; null is all of the scene's but `spectator`
image_size: [96, 96]  # Height and width in pixels
