# The SO-101 follower, in the frame of sim/models/so101.xml. Gains are those that LeRobot sets.
format: 1
bus: feetech
baud: 1000000
lerobot_folders: [robots/so_follower, robots/so101_follower]
joints:  # The calibration's sweep gives the limits. Each travel is typical of published calibrations
  shoulder_pan:
    <<: &joint
      model: sts3215
      max_speed: 4
      max_acceleration: 90
      settings: &gains {p_gain: 16, i_gain: 0, d_gain: 32, acceleration_limit: 254, acceleration: 254}
    id: 1
    travel: 4.18
    offset: 0
    positive: clockwise as seen from above
  shoulder_lift: {<<: *joint, id: 2, travel: 3.68, offset: 0, positive: forwards}
  elbow_flex: {<<: *joint, id: 3, travel: 3.39, offset: 0, positive: downwards}
  wrist_flex: {<<: *joint, id: 4, travel: 3.59, offset: 0, positive: downwards}
  wrist_roll:
    <<: *joint
    id: 5
    range: [-2.74385, 2.84121]
    full_turn: true
    positive: anticlockwise as seen from the base
  gripper:
    id: 6
    model: sts3215
    gripper: true
    travel: 2.25
    max_speed: 2.08348  # The other joints' limits, over the jaw's 1.92 rad
    max_acceleration: 46.8784
    positive: open
    # Half the torque and current, so that a long grip does not burn the servo out
    settings: {<<: *gains, max_torque: 500, torque_limit: 500, protection_current: 250, overload_torque: 25}
zero_pose: >-
  facing forwards, the upper arm upright, the forearm and the hand level, and the jaws closed with the
  moving one on top
# No pose turns wrist_roll, since LeRobot's calibration leaves its zero wherever the hand happened to be
raised_pose:  # Half folded, with the hand clear of the table
  {shoulder_pan: 0, shoulder_lift: -0.902, elbow_flex: 0.615, wrist_flex: 1.546}
park_pose:  # Folded, with the upper arm on its stop and the fingertips just above the table
  {shoulder_pan: 0, shoulder_lift: low, elbow_flex: 1.58, wrist_flex: 1.25}
