"""Calibrate a follower or a leader arm by hand. The file is in LeRobot's format, and an old one is kept.

Examples:
  policyloop calibrate backend=so101 backend.port=/dev/ttyACM0 backend.calibration=follower.json
  policyloop calibrate teleop=so101_leader teleop.port=/dev/ttyACM1 teleop.calibration=leader.json
  policyloop calibrate backend=so101 backend.port=/dev/ttyACM0 backend.calibration=follower.json step=zero
"""

from typing import Literal

from msgspec import Struct
from omegaconf import DictConfig

from policyloop.robot.config.compose import build, settings, to_plain
from policyloop.robot.errors import ConfigError


class _Keys(Struct):
    step: Literal["sweep", "write", "zero"]


def main(config: DictConfig) -> None:
    step = settings(config, _Keys).step
    groups = [group for group in ("backend", "teleop") if config[group]]
    if len(groups) != 1 or not {"arm", "port"} <= (node := to_plain(config[groups[0]])).keys():
        raise ConfigError(
            "Name one arm of servos to calibrate, such as backend=so101 backend.port=/dev/ttyACM0 "
            "backend.calibration=FILE, or teleop=so101_leader with the same keys under teleop."
        )
    keys = {key: node.get(key) for key in ("arm", "port", "calibration", "id", "joints")}
    build(config.guide, step=step, group=groups[0], **keys)
