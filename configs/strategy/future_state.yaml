# Plan from the joints expected at the hand-over
_target_: robot.control.strategies.FutureState
