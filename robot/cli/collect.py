"""Record demonstrations as a LeRobot dataset: by teleoperation, or by the task's scripted expert.

For the expert, the starts are varied and the scene is disturbed, so that the data shows how to recover.

Examples:
  policyloop collect episodes=100 out=runs/demos
  policyloop collect disturbance=none task.varied_starts=false
  policyloop collect --config arm.yaml episodes=60 out=runs/demos
"""

from typing import Annotated

from msgspec import Meta, Struct
from omegaconf import DictConfig

from policyloop.robot.cli.run import run_command
from policyloop.robot.config.compose import is_given, settings


class _Keys(Struct):
    countdown_s: Annotated[float, Meta(ge=0, le=600)]


def main(config: DictConfig) -> None:
    if config.teleop is not None and not is_given(config, "policy"):
        config.policy, config.clock = None, config.clock or "wall"
        if not is_given(config, "disturbance"):
            config.disturbance = None
    run_command(config, "collect", scored=True, countdown_s=settings(config, _Keys).countdown_s)
