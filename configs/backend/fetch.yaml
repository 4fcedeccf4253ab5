# Fetch from gymnasium-robotics, in metres. FetchPush-v4 and FetchSlide-v4 fit too
defaults: [gym, _self_]
id: gymnasium_robotics:FetchPickAndPlace-v4
state: [observation, desired_goal]
action_kind: ee_delta
success_at_end: true  # Passing through the goal is not enough
channels:
  x: {unit: m, scale: 0.05, measured: observation_0}
  y: {unit: m, scale: 0.05, measured: observation_1}
  z: {unit: m, scale: 0.05, measured: observation_2}
  gripper: {unit: opening, measured: observation_9, measured_range: [0, 0.05]}
