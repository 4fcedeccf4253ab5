"""The `policyloop` command: one module a command, and the frame that they share."""
