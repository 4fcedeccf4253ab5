"""Rolling out runs in this process, on workers beside it, or on a Ray cluster."""
