# An SO-101 in MuJoCo, or your own MJCF scene
_target_: policyloop.sim.backend.SimBackend
task: ${task}
disturbance: ${disturbance}
model: null  # An MJCF file to load in place of the task's scene
cameras: null  # Such as [front]; null is all of the scene's but `spectator`
image_size: [96, 96]  # Height and width in pixels
depth: null  # Cameras that also give depth, such as [front]
sensors: null  # Which of the scene's sensors and depth cameras to read; null is all
rate_hz: null  # null is 30
max_speed: null  # For every joint but the grippers, or by name as {elbow: 2}; null is 4 rad/s or 1 m/s
max_acceleration: null  # Likewise; null is 90 rad/s^2 or 20 m/s^2
kp: null  # The stiffness of torque motors, for all or by name; null suits each joint's inertia
kd: null  # Their damping; null is critical
grippers: null  # auto, [Jaw] or {Jaw: [CLOSED, OPEN]}; null is auto unless the scene has only plain servos
