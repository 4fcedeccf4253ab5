# A Koch follower; needs backend.port and backend.calibration
defaults: [_servos, _self_]
arm: koch  # Or the path of your own description
