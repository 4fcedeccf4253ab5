# Choose from what the policy can do and the measured latency, and say why
_target_: policyloop.robot.control.strategies.Auto
smooth: false  # Take rtc or prefix wherever the policy has them: the smoothest joins, but slower to react
