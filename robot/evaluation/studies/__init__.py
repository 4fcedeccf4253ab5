"""Experiments that say how often a policy should replan."""
