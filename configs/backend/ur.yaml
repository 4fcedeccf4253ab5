# A Universal Robots arm, through ur_rtde
defaults: [_lab, _self_]
_target_: policyloop.hw.lab.ur.UniversalRobot
address: ???  # The IP address of its controller
model: ???  # ur3e, ur5e, ur10e, ur16e, ur3, ur5 or ur10
gripper: null  # 2f85, or robotiq for another Robotiq gripper
gripper_force: 0.3  # A share of its greatest
servo_rate_hz: 125.0  # How often the servo process sends a setpoint. An e-Series takes up to 500
