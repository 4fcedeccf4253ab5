"""Record demonstrations by the task's scripted expert, as a LeRobot dataset.

By default the starts are varied and the scene is disturbed, so that the data shows how to recover.

Examples:
  policyloop collect episodes=100 out=runs/demos
  policyloop collect disturbance=none task.varied_starts=false
"""

from omegaconf import DictConfig

from robot.cli.episodes import run_command


def main(config: DictConfig) -> None:
    run_command(config, "collect", scored=True)
