"""Calibrate a follower or a leader arm by hand. The file is in LeRobot's format, and an old one is kept.

Examples:
  policyloop calibrate --config arm.yaml
  policyloop calibrate --config arm.yaml which=leader
  policyloop calibrate backend=so101 backend.port=/dev/ttyACM0 backend.calibration=follower.json step=zero
"""

from typing import Literal

from msgspec import Struct
from omegaconf import DictConfig

from policyloop.robot.cli.display import say
from policyloop.robot.config.compose import build, is_typed, settings
from policyloop.robot.config.wiring import servo_arms
from policyloop.robot.errors import ConfigError, unknown_name

_ARM_KEYS = ("arm", "port", "calibration", "id", "joints")


class _Keys(Struct):
    step: Literal["sweep", "write", "zero"]
    which: str | None


def main(config: DictConfig) -> None:
    keys, arms = settings(config, _Keys), servo_arms(config)
    if not arms:
        raise ConfigError(
            "Name one arm of servos to calibrate, such as backend=so101 backend.port=/dev/ttyACM0 "
            "backend.calibration=FILE, or teleop=so101_leader with the same keys under teleop."
        )
    typed = [role for role, (key, _) in arms.items() if is_typed(config, key)]
    meant = [keys.which.lower()] if keys.which else typed or ["follower"] * ("follower" in arms) or list(arms)
    if len(meant) > 1:
        raise ConfigError(f"Name one arm to calibrate: {' or '.join(f'which={role}' for role in meant)}.")
    if (role := meant[0]) not in arms:
        raise unknown_name("arm", role, arms)
    group, node = arms[role]
    if others := [f"which={other}" for other in arms if other != role]:
        say(f"This is the {role}, at {node['port']}. For another arm, add {' or '.join(others)}.")
    build(config.guide, step=keys.step, group=group, **{key: node.get(key) for key in _ARM_KEYS})
