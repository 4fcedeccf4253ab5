# A Trossen WidowX AI, through its maker's driver
_target_: policyloop.hw.trossen.WidowXAI
address: ???  # The IP address of its controller
end_effector: follower  # follower, base or leader
rate_hz: 30.0
max_speed: 2.0  # Radians a second. The controller's own limit applies if it is lower
max_acceleration: 30.0  # Radians a second squared
timeout_s: 1.0  # How long the controller may be silent before the run stops
clear_error: false  # Clear the controller's last error when connecting
cameras: {}  # NAME: PATH, or NAME: {path, width, height, fps, ...}; see docs/cameras.md
latency_ms: 0.0  # How late the joint readings are
start_pose: {}  # JOINT: radians, reached slowly before each episode. Other joints start as in the policy's training; null starts wherever the arm is
raised_pose: {}  # JOINT: radians, a waypoint on the way to park_pose
park_pose: {}  # JOINT: radians, where the arm can rest
