# Choose from what the policy can do and the measured latency, and say why
_target_: policyloop.robot.control.strategies.Auto
