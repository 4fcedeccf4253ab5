# An SO-101 follower; needs backend.port and backend.calibration
defaults: [_servos, _self_]
arm: so101  # Or the path of your own description
