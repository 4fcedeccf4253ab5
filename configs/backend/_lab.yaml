rate_hz: 30.0
servo_rate_hz: 200.0  # How often the servo process sends a setpoint
max_speed: 1.5  # Radians a second. The maker's limit applies if it is lower
max_acceleration: 5.0  # Radians a second squared
max_jerk: 500.0  # Radians a second cubed
timeout_s: 0.5  # How long the arm may be silent before the run stops
max_lag_s: 0.3  # A joint that is further behind than it can go in this time stops the run
cameras: {}  # NAME: PATH, or NAME: {path, serial or topic, ...}; see docs/cameras.md
latency_ms: 0.0  # How late the joint readings are
start_pose: {}  # JOINT: radians, reached slowly before each episode. Other joints start as in the policy's training; null starts wherever the arm is
