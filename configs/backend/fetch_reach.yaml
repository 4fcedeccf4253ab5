# Fetch with no object, whose observation is shorter
defaults: [fetch, _self_]
id: gymnasium_robotics:FetchReach-v4
channels:
  gripper: {measured: observation_3}
