# Ask ahead by the measured delay
_target_: robot.control.strategies.Async
