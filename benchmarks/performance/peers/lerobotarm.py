"""The mock arm as a LeRobot robot, in degrees. LeRobot finds the class by the name of this module."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from lerobot.robots import Robot, RobotConfig

from benchmarks.performance.peers.arm import MockArm
from benchmarks.performance.peers.workload import JOINTS, Scene

_KEYS = [f"{joint}.pos" for joint in JOINTS]


def raw_observation(scene: Scene) -> dict[str, Any]:
    return dict(zip(_KEYS, np.degrees(scene.state).tolist(), strict=True)) | scene.images


@RobotConfig.register_subclass("mock_arm")
@dataclass(kw_only=True)
class LeRobotArmConfig(RobotConfig):
    arm: MockArm


class LeRobotArm(Robot):
    config_class = LeRobotArmConfig
    name = "mock_arm"
    is_connected = is_calibrated = True

    def __init__(self, config: LeRobotArmConfig) -> None:
        super().__init__(config)
        self._arm = config.arm

    @property
    def action_features(self) -> dict[str, Any]:
        return dict.fromkeys(_KEYS, float)

    @property
    def observation_features(self) -> dict[str, Any]:
        workload = self._arm.workload
        return self.action_features | dict.fromkeys(workload.cameras, workload.image_shape)

    def get_observation(self) -> dict[str, Any]:
        return raw_observation(self._arm.observe())

    def send_action(self, action: dict[str, float]) -> dict[str, float]:
        self._arm.command(np.radians([action[key] for key in _KEYS]))
        return action

    def connect(self) -> None:
        pass

    calibrate = configure = disconnect = connect
