"""Deploy a policy on the wall clock, recording, until Ctrl-C.

In simulation a new episode follows each one that ends. The episode that Ctrl-C or a fault cuts short is kept.

Examples:
  policyloop run
  policyloop run policy=remote policy.address=localhost:5555 monitor=latent
"""

from omegaconf import DictConfig

from policyloop.robot.cli.episodes import run_command


def main(config: DictConfig) -> None:
    run_command(config, "run", scored=False)
