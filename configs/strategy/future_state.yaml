# Predict from the joints expected at the hand-over
_target_: policyloop.robot.control.strategies.FutureState
