"""MuJoCo simulation: the backend, its tasks, their scripted experts and disturbances."""

from sim.gl import load_mujoco

load_mujoco()
