"""Run scored episodes, record them, and print the success rate with its interval.

Examples:
  policyloop eval episodes=50
  policyloop eval strategy=sync horizon=32 disturbance=shove monitor=latent
  policyloop eval policy=remote policy.address=localhost:5555 latency_ms=100 out=runs/mine
"""

from omegaconf import DictConfig

from robot.cli.episodes import run_command


def main(config: DictConfig) -> None:
    run_command(config, "eval", scored=True)
