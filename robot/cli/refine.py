"""Refine a corrector by PPO, from the reward of simulated episodes at your latency.

Fit the corrector first, with `train fit=corrector`. Ctrl-C stores what has been learned so far.

Examples:
  policyloop refine task=conveyor latency_ms=200 out=runs/refined
  policyloop refine task=conveyor policy=openpi corrector.path=runs/corrector latency_ms=200
"""

from omegaconf import DictConfig

from policyloop.robot.cli.terminal import Terminal
from policyloop.robot.training import refine


def main(config: DictConfig) -> None:
    refine(config, Terminal())
