# An SO-100 leader arm; needs teleop.port and teleop.calibration
defaults: [_leader, _self_]
arm: so100_leader  # Or the path of your own description
