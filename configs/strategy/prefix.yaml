# Tell a policy trained for it which actions will be executed during inference
_target_: policyloop.robot.control.strategies.Prefix
