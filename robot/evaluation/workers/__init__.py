"""Playing an evaluation in this process, on workers beside it, or on a Ray cluster."""
