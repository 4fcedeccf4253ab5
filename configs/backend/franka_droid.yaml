# A Franka FR3 at the rate and the start pose of DROID, for openpi's DROID policies
defaults: [franka, _self_]
rate_hz: 15.0
start_pose: {fr3_joint1: 0, fr3_joint2: -0.628, fr3_joint3: 0, fr3_joint4: -2.513, fr3_joint5: 0, fr3_joint6: 1.885, fr3_joint7: 0, gripper: 1}  # JOINT: radians. Without a hand, give it again without gripper
