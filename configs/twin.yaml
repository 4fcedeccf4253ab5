defaults:
  - task: pick_place
  - _self_

_target_: policyloop.sim.twin.Twin
arm: so101  # so101, so100 or koch
port: ???  # Where the serial port appears. Its calibration goes to PORT.json
cameras: [front, wrist]  # What the feed at PORT.feed shows
image_size: [96, 96]  # Height and width in pixels
ros2: false  # Be a ROS 2 robot too, with its motors on; see docs/ros2.md
leader: false  # Without torque, stay in place and do not fall
factory: false  # Be as out of the box: every motor has the id 1, nothing is calibrated, and you start and judge episodes
drop: 0  # The chance that a servo's reply is lost
corrupt: 0  # The chance that a servo's reply has a wrong bit
seed: 0  # Decides which replies those are
silence: null  # A joint whose servo neither hears nor answers
overload: null  # A joint whose servo reports an overload
overheat: null  # A joint whose servo overheats and loses its torque
brown_out: null  # A joint whose servo restarts
old_firmware: null  # A joint whose Feetech servo has an older firmware than the others
freeze: null  # A camera whose picture stops changing
unplug: false  # Pull the USB cable
after_s: null  # Begin the faults this long after the torque first comes on, and not at once
