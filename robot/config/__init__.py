"""The parts behind `policyloop.robot.config.compose`: command lines, users' files, groups and `_target_`."""
