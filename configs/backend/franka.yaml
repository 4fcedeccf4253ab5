# A Franka FR3, through franky
defaults: [_lab, _self_]
_target_: policyloop.hw.lab.franka.Franka
address: ???  # The IP address of its control box
hand: true
grip_n: 40.0  # The hand's force in a grasp
stiffness: [600, 600, 600, 600, 250, 150, 50]  # Of each joint, in N m a radian
require_realtime: true  # false runs without a real-time kernel, and risks reflexes
collision_torque_nm: 20.0  # An unexpected torque above this on a joint is a collision
collision_force_n: 30.0  # Likewise for a force on the end effector
max_lag_s: 0.5  # A joint that is further behind than it can go in this time stops the run
