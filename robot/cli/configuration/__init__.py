"""The parts behind `policyloop.robot.cli.config`: command lines, users' files, groups and `_target_`."""
