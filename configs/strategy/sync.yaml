# Play horizon rows, then hold until the next chunk has come
_target_: robot.control.strategies.Sync
