# Any robot that LeRobot drives, its plugins included
_target_: policyloop.hw.lerobot_adapter.backend.LeRobotArm
type: ???  # LeRobot's --robot.type, such as so101_follower
robot: {}  # Its other --robot keys, such as port and id
joints: {}  # NAME: {unit, range, sign, offset} for each joint, and each velocity of a base; see docs/backends.md
fixed: {}  # FEATURE: constant, for actions that are not to be driven
rate_hz: 30.0
max_speed: 2.0  # Radians or openings a second, for joints that set none
max_acceleration: 30.0  # The same, a second squared
power_on_connect: false  # Accept that a robot without a serial servo bus may be powered just to read it
cameras: {}  # NAME: PATH, or NAME: {path, width, height, fps, ...}; see docs/cameras.md
feed: null  # A twin's cameras and outcome. With no cameras, PORT.feed is used if it exists
latency_ms: 0.0  # How late the joint readings are
start_pose: {}  # JOINT: radians, reached slowly before each episode. Other joints start as in the policy's training; null starts wherever the arm is
raised_pose: {}  # JOINT: radians, a waypoint on the way to park_pose
park_pose: {}  # JOINT: radians, where the arm can rest without torque
