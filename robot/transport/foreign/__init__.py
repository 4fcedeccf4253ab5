"""Other projects' protocols: openpi, GR00T and StarVLA. See docs/servers.md."""
