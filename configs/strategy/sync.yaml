# Execute horizon actions, then hold until the next chunk has come
_target_: policyloop.robot.control.strategies.Sync
