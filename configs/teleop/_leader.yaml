# The keys that all leader arms share
_target_: policyloop.hw.servos.leader.LeaderArm
port: ???  # The leader's serial port, such as /dev/ttyACM1
calibration: null  # A LeRobot calibration file; null is PORT.json, which a twin writes
id: null  # Instead of calibration: the id under which LeRobot keeps this arm's file
joints: {}  # Changes to the arm's description, such as joints.elbow_flex.sign=-1
reply_timeout_ms: 8  # The wait for the servos' replies, on each of a tick's three tries
fault_after_ticks: 15  # This many ticks in a row without a full reading stop the run
