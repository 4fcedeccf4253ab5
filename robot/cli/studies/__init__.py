"""The subcommands of `study`."""
