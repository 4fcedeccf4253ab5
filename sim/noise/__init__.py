"""Imperfect cameras, encoders and motors for any simulated backend. It needs no MuJoCo."""

from policyloop.sim.noise.backend import NoisyBackend

__all__ = ["NoisyBackend"]
