# Average every chunk that covers a tick, as ACT does
_target_: policyloop.robot.control.strategies.Ensemble
decay: 0.01  # Positive favours older predictions, negative newer ones
