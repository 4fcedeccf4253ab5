# Ask ahead by the measured delay, and cross-fade into the new chunk
_target_: policyloop.robot.control.strategies.Async
fade: 4  # The most actions that the fade takes
