defaults:
  - backend: so101
  - teleop: none
  - _self_

out: null  # The file to write, with the calibrations beside it; null is the --config file, or arm.yaml
ports: null  # A folder in which to look for ports, such as that of two twins; null is the system's serial ports
# backend=sim refers to these, and must get as far as being refused. The quotes keep them out of --help.
"task": unused
"disturbance": unused
guide:
  _target_: policyloop.hw.setup.Guide
