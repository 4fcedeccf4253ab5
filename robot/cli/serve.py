"""Serve a policy over ZeroMQ until Ctrl-C.

Examples:
  policyloop serve
  policyloop serve policy=flow policy.path=runs/model bind=tcp://127.0.0.1:6000
"""

from msgspec import Struct
from omegaconf import DictConfig

from robot.cli.config import build, settings
from robot.cli.display import console
from robot.errors import ConfigError
from robot.policy import name_of
from robot.transport.server import PolicyServer


class _Keys(Struct):
    bind: str
    insecure: bool


def main(config: DictConfig) -> None:
    keys = settings(config, _Keys)
    if "_target_" not in (config.policy or ()):
        raise ConfigError("There is nothing to serve. Choose a local policy, such as policy=flow.")
    policy = build(config.policy)
    with PolicyServer(policy, keys.bind, insecure=keys.insecure) as server:
        console.print(
            f"Serving '{name_of(policy)}'. Connect with: policy=remote policy.address={server.address}"
        )
        server.serve_forever()
