"""Policies that another project's server runs. See docs/servers.md."""
