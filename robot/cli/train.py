"""Train a flow policy and its monitor from any LeRobot datasets.

Episodes marked as successes are used, or all of them if none is marked.

Examples:
  policyloop train dataset=runs/demos out=runs/model
  policyloop train dataset=runs/demos out=runs/model resume=true
  policyloop train 'dataset=[runs/demos,runs/rollouts]' checkpoint=runs/model intervention_weight=2
  policyloop train dataset=~/lerobot/my_task units.joints=deg units.gripper=percent device=cuda
"""

from omegaconf import DictConfig

from policyloop.robot.cli.terminal import Terminal
from policyloop.robot.training import train


def main(config: DictConfig) -> None:
    train(config, Terminal())
