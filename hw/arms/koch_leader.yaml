# The Koch leader, in its follower's frame.
format: 1
base: koch
lerobot_folders: [teleoperators/koch_leader]
joints:
  shoulder_pan: {model: xl330-m077}
  shoulder_lift: {model: xl330-m077}
  elbow_flex: {model: xl330-m077, reversed: true}
  wrist_flex: {model: xl330-m077}
  wrist_roll: {model: xl330-m077}
  gripper: {model: xl330-m077}
