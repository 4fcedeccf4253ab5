# Ask every horizon ticks, play on meanwhile, and switch without smoothing
_target_: policyloop.robot.control.strategies.Naive
