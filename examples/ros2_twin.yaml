# The SO-101 of `policyloop twin ros2=true`, as any ROS 2 robot would be described.
defaults:
  - backend: ros2
backend:
  name: so101
  joints:
    shoulder_pan: {range: [-1.91, 1.91]}
    shoulder_lift: {range: [-1.74, 1.74]}
    elbow_flex: {range: [-1.69, 1.69]}
    wrist_flex: {range: [-1.65, 1.65]}
    wrist_roll: {range: [-2.74, 2.84]}
    gripper: {range: [0, 1]}
  max_speed: 3
  max_acceleration: 60
  max_jerk: 5000
  state_topic: /joint_states
  command_topic: /arm_controller/commands
  controller: forward
  cameras:
    front: {topic: /front/image_raw}
    wrist: {topic: /wrist/image_raw}
