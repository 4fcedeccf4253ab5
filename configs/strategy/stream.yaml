# Many one-step calls with fresh joints, and images on a slower path
_target_: policyloop.robot.control.strategies.Stream
image_latency_ms: 0  # The image path's own latency, before that of the call
