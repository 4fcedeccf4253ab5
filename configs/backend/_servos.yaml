# The keys that all arms of Feetech or Dynamixel servos share
_target_: policyloop.hw.servos.arm.ServoArm
port: ???  # The serial port, such as /dev/ttyACM0
calibration: null  # A LeRobot calibration file; null is PORT.json, which a twin writes
id: null  # Instead of calibration: the id under which LeRobot keeps this arm's file
joints: {}  # Changes to the arm's description, such as joints.elbow_flex.sign=-1
start_pose: {}  # Where episodes start, by joint. Other joints start as in the policy's training; null starts wherever the arm is
raised_pose: {}  # Changes to the waypoint on the way to park_pose
park_pose: {}  # Changes to where the arm can rest without torque; null if nowhere
rate_hz: 30  # Ticks a second
cameras: {}  # By name, such as cameras.front=/dev/video0
feed: null  # A twin's cameras and outcome; null is PORT.feed, if it exists and there are no cameras
latency_ms: 0  # How old a joint reading is when it arrives
reply_timeout_ms: 8  # The wait for the servos' replies, on each of a tick's three tries
fault_after_ticks: 15  # This many ticks in a row without a full reading stop the run
max_temperature_c: 65  # A hotter servo stops the run
