# Tell a policy trained for it which actions will play while it thinks
_target_: robot.control.strategies.Prefix
