# The Koch follower, in the frame of sim/models/koch.xml. Modes and gains are those that LeRobot sets.
format: 1
bus: dynamixel
baud: 1000000
lerobot_folders: [robots/koch_follower]
joints:
  shoulder_pan:
    <<: &joint {model: xl330-m288, max_speed: 4, max_acceleration: 90, positive: downwards}
    id: 1
    model: xl430-w250
    range: [-2.2, 2.2]
    full_turn: true
    positive: clockwise as seen from above
  shoulder_lift: {<<: *joint, id: 2, model: xl430-w250, range: [-0.6, 1.57], positive: forwards}
  elbow_flex: {<<: *joint, id: 3, range: [-1.57, 1.45], settings: {p_gain: 1500, i_gain: 0, d_gain: 600}}
  wrist_flex: {<<: *joint, id: 4, range: [-2, 2]}
  wrist_roll:
    <<: *joint
    id: 5
    range: [-3.14, 3.14]
    full_turn: true
    positive: anticlockwise as seen from the base
  gripper:
    id: 6
    model: xl330-m288
    gripper: true
    max_speed: 2.5  # The other joints' limits, over the jaw's 1.6 rad
    max_acceleration: 56.25
    positive: open
    settings: {operating_mode: 5, goal_current: 500}  # It grips with at most 500 mA
zero_pose: >-
  facing forwards, the upper arm upright, the forearm and the hand level, and the jaws closed with the
  moving one on the arm's left
