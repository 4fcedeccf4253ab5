"""Kinematic models of the lab arms, from their makers' Denavit-Hartenberg parameters."""

from math import pi, radians

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from policyloop.robot.control.self_collision import FR3_LINKS

Link = tuple[float, float, float, float]
"""Craig's modified parameters: a and d in metres, and alpha and theta's offset in radians."""


def _universal(d1: float, a2: float, a3: float, d4: float, d5: float, d6: float) -> dict[str, Link]:
    names = ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3")
    a, d, alpha = (0, 0, a2, a3, 0, 0), (d1, 0, 0, d4, d5, d6), (0, pi / 2, 0, 0, pi / 2, -pi / 2)
    return {f"{name}_joint": (a[i], d[i], alpha[i], 0.0) for i, name in enumerate(names)}


_UNIVERSAL = {
    "ur3": _universal(0.1519, -0.24365, -0.21325, 0.11235, 0.08535, 0.0819),
    "ur5": _universal(0.089159, -0.425, -0.39225, 0.10915, 0.09465, 0.0823),
    "ur10": _universal(0.1273, -0.612, -0.5723, 0.163941, 0.1157, 0.0922),
    "ur3e": _universal(0.15185, -0.24355, -0.2132, 0.13105, 0.08535, 0.0921),
    "ur5e": _universal(0.1625, -0.425, -0.3922, 0.1333, 0.0997, 0.0996),
    "ur10e": _universal(0.1807, -0.6127, -0.57155, 0.17415, 0.11985, 0.11655),
    "ur16e": _universal(0.1807, -0.4784, -0.36, 0.17415, 0.11985, 0.11655),
}
_PIPER: dict[str, Link] = {
    "joint1": (0, 0.123, 0, 0),
    "joint2": (0, 0, -pi / 2, radians(-172.22)),
    "joint3": (0.28503, 0, 0, radians(-102.78)),
    "joint4": (-0.02198, 0.25075, pi / 2, 0),
    "joint5": (0, 0, -pi / 2, 0),
    "joint6": (0, 0.091, pi / 2, 0),
}
LAB_MODELS: dict[str, tuple[dict[str, Link], float, float]] = {
    "fr3": (FR3_LINKS, 0.1034, -pi / 4),
    "fr3_flange": (FR3_LINKS, 0, 0),
    "piper": (_PIPER, 0.1358, 0),
    "piper_flange": (_PIPER, 0, 0),
    **{name: (links, 0, 0) for name, links in _UNIVERSAL.items()},
    **{f"{name}_2f85": (links, 0.1558, 0) for name, links in _UNIVERSAL.items()},
}
"""By the robot's name: its links, and the end effector's shift along the flange's z and turn about it."""


def lab_model(name: str, site: str) -> mujoco.MjSpec:
    links, reach_m, turn_rad = LAB_MODELS[name]
    model = mujoco.MjSpec()
    body = model.worldbody
    for joint, (a, d, alpha, theta) in links.items():
        position = [a, -d * np.sin(alpha), d * np.cos(alpha)]
        body = body.add_body(pos=position, quat=_quaternion("XZ", [alpha, theta]))
        body.add_joint(name=joint, axis=[0, 0, 1])
        body.add_geom(size=[0.01, 0, 0], contype=0, conaffinity=0)  # MuJoCo wants a moving body to have mass.
    body.add_site(name=site, pos=[0, 0, reach_m], quat=_quaternion("XZ", [0, turn_rad]))
    return model


def _quaternion(axes: str, angles: list[float]) -> list[float]:
    return list(np.roll(Rotation.from_euler(axes, angles).as_quat(), 1))
