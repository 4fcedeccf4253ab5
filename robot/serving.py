"""Serving a policy in one call, by any of the protocols."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, get_args

from policyloop.robot.config.targets import convert
from policyloop.robot.errors import ConfigError, argument, unknown_name
from policyloop.robot.loading import load_policy
from policyloop.robot.policy import Policy
from policyloop.robot.portable import is_factory
from policyloop.robot.spec import RobotSpec
from policyloop.robot.transport.foreign.groot import Generation, GrootServer
from policyloop.robot.transport.foreign.host import Host
from policyloop.robot.transport.foreign.openpi import OpenPiServer
from policyloop.robot.transport.server import PolicyServer

Protocol = Literal["policyloop", "openpi", "groot"]


def serve(
    policy: Policy | Callable[[], Policy] | str | Path,
    address: str | None = None,
    *,
    protocol: Protocol = "policyloop",
    keys: Path | str | None = None,
    insecure: bool = False,
    robot: RobotSpec | None = None,
    cameras: dict[str, str] | None = None,
    instruction: str | None = None,
    generation: str = "n1.7",
    on_ready: Callable[[Any], object] = lambda server: None,
) -> None:
    """Serve a policy until Ctrl-C, as `policyloop serve` does.

    `policy` is an object, a factory, or whatever `load_policy` takes. `address` is where to listen: by
    default 127.0.0.1:5555, or port 8000 for openpi. The port `*` picks a free one. Beyond loopback it
    needs `keys`, the folder that `policyloop keys` wrote, or else `insecure=True`.

    `protocol` may be "openpi" or "groot", for those projects' clients. Only these take `robot`, for a policy
    that does not know its own joints; `cameras`, the client's name for each of the policy's cameras;
    `instruction`, for a client that sends none; and `generation`, which is GR00T's.

    `on_ready` is called with the server once it listens. The server has the real `address`, and calling its
    `close()` from another thread makes `serve` return.
    """
    if protocol not in get_args(Protocol):
        raise unknown_name("protocol", protocol, get_args(Protocol))
    for name, value, remedy in (
        ("cameras", cameras or None, "the client mapping.cameras"),
        ("instruction", instruction, "it to the client"),
    ):
        if value is not None and protocol == "policyloop":
            raise ConfigError(
                f"{name} is for {argument('protocol', 'openpi')} or groot. Give {remedy} instead."
            )
    if keys is not None and protocol != "policyloop":
        raise ConfigError(f"The {protocol} protocol has no CURVE keys. Reach it through an SSH tunnel.")
    groot: Generation = convert(generation, Generation, "generation")
    if isinstance(policy, str | Path):
        policy = load_policy(policy)
    elif not isinstance(policy, Policy) and is_factory(policy):
        policy = policy()
    if not isinstance(policy, Policy):
        raise ConfigError(f"Only a Policy can be served, not {policy!r}.")
    address = address or f"127.0.0.1:{8000 if protocol == 'openpi' else 5555}"
    server: PolicyServer | OpenPiServer | GrootServer
    if protocol == "policyloop":
        server = PolicyServer(policy, address, insecure=insecure, keys=keys)
    elif protocol == "openpi":
        server = OpenPiServer(Host(policy, robot, cameras, instruction or ""), address, insecure=insecure)
    else:
        server = GrootServer(
            Host(policy, robot, cameras, instruction or ""), address, groot, insecure=insecure
        )
    with closing(server):
        on_ready(server)
        server.serve_forever()
