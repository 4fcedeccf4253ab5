backend: null
teleop: null
step: sweep  # sweep makes a calibration, write copies a file to the servos, zero measures signs and offsets
guide:
  _target_: hw.servos.calibrate.calibrate
