"""Make the keys that let a policy server listen beyond loopback: one file for it, and one for each client.

Run it again with other names to add clients. To shut one out, delete its line in server.json and restart.

Examples:
  policyloop keys
  policyloop keys left_arm right_arm out=~/lab_keys
"""

from pathlib import Path

from msgspec import Struct
from omegaconf import DictConfig

from policyloop.robot.cli.display import console
from policyloop.robot.config.compose import settings
from policyloop.robot.transport.keys import add_clients


class _Keys(Struct):
    words: list[str]
    out: str


def main(config: DictConfig) -> None:
    keys = settings(config, _Keys)
    paths = add_clients(Path(keys.out), keys.words or ["robot"])
    console.print(f"On the server: policyloop serve bind=0.0.0.0:5555 keys={keys.out}")
    for path in paths:
        console.print(f"Copy {path} to its robot, and add there: link.keys={path}")
