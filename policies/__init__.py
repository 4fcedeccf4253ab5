"""Learned models and their training."""
