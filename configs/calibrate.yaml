backend: null
teleop: null
which: null  # follower or leader, where a file has both; null is the follower. Of two arms, such as left or left_leader
step: sweep  # sweep makes a calibration, write copies a file to the servos, zero measures signs and offsets
# backend=sim refers to these, and must get as far as being refused. The quotes keep them out of --help.
"task": unused
"disturbance": unused
guide:
  _target_: policyloop.hw.servos.calibrate.calibrate
