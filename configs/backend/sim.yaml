# An SO-101 in MuJoCo
_target_: sim.backend.SimBackend
task: ${task}
disturbance: ${disturbance}
cameras: [front, wrist]
image_size: [96, 96]  # Height and width in pixels
