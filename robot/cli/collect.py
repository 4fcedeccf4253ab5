"""Record demonstrations as a LeRobot dataset: by teleoperation, or by the task's scripted expert.

For the expert, the starts are varied and the scene is disturbed, so that the data shows how to recover.

Examples:
  policyloop collect episodes=100 out=runs/demos
  policyloop collect disturbance=none task.varied_starts=false
  policyloop collect --config my_arm.yaml teleop=so101_leader teleop.port=/dev/ttyACM1 teleop.id=my_leader
"""

from omegaconf import DictConfig

from policyloop.robot.cli.run import run_command
from policyloop.robot.config.compose import is_given


def main(config: DictConfig) -> None:
    if config.teleop is not None and not is_given(config, "policy"):
        config.policy, config.clock = None, config.clock or "wall"
        if not is_given(config, "disturbance"):
            config.disturbance = None
    run_command(config, "collect", scored=True)
