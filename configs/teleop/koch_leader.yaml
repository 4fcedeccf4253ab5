# A Koch leader arm; needs teleop.port and teleop.calibration
defaults: [_leader, _self_]
arm: koch_leader  # Or the path of your own description
