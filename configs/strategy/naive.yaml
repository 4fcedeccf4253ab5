# Ask every horizon ticks, keep executing meanwhile, and switch without smoothing
_target_: policyloop.robot.control.strategies.Naive
