"""MuJoCo simulation: the backend, its tasks, their scripted experts and disturbances."""

from policyloop.sim.gl import load_mujoco

load_mujoco()
