"""Regenerates docs/results.md and its plots: `python -m benchmarks.results`."""
