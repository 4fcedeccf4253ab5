# Tell a policy trained for it which actions will play while it thinks
_target_: policyloop.robot.control.strategies.Prefix
