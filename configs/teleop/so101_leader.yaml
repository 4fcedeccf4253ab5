# An SO-101 leader arm; needs teleop.port and teleop.calibration
defaults: [_leader, _self_]
arm: so101_leader  # Or the path of your own description
