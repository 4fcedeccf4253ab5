# An SO-100 follower; needs backend.port and backend.calibration
defaults: [_servos, _self_]
arm: so100  # Or the path of your own description
