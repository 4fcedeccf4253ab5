"""Serve the operator's page: debug, collect, evaluate and see results, in simulation or on an arm.

Open the link that it prints. Nothing moves until you ask for it there.

Examples:
  policyloop console monitor=latent
  policyloop console teleop=keyboard out=runs/demos
  policyloop console --config my_arm.yaml policy.path=runs/old trial.b="policy.path=runs/new" episodes=30
"""

from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from omegaconf import DictConfig

from policyloop.robot.cli.episodes import say
from policyloop.robot.config.compose import settings
from policyloop.robot.console.channel import listen, open_channel, scratch_folder
from policyloop.robot.console.console import Console
from policyloop.robot.console.desk import Desk
from policyloop.robot.console.session import open_rig
from policyloop.robot.control.stop import StopInput
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.runs import RunKeys, choose_out
from policyloop.robot.interrupts import deferred_interrupts


class _ConsoleKeys(Struct):
    port: str
    heartbeat_s: Annotated[float, Meta(ge=0.5, le=60)]
    runs: str | None


def main(config: DictConfig) -> None:
    keys, out = settings(config.console, _ConsoleKeys), choose_out(config, "console")
    _check(config, keys)
    with ExitStack() as serving, ExitStack() as running:
        listener = serving.enter_context(listen(int(keys.port)))
        scratch = serving.enter_context(scratch_folder())
        desk = Desk(keys.heartbeat_s)
        rig = running.enter_context(open_rig(config, out, desk))
        # A simulator has no stop input unless it is given one, and must not set that of the arms.
        stop = rig.loop.robot.safety.stop = rig.loop.robot.safety.stop or StopInput(scratch / "STOP")
        # The server outlasts the rig, so that the stop button works while the arm parks.
        channel = serving.enter_context(
            open_channel(listener, scratch, stop.file, _runs_folder(keys, out), keys.heartbeat_s)
        )
        confirmed = rig.loop.backend.simulated or not settings(config, RunKeys).confirm
        console = Console(rig, desk, channel, confirmed, running)
        print(f"Open {channel.link}", flush=True)  # Unwrapped, so that it can be clicked.
        say(f"Runs go to {out}. Ctrl-C ends the console.")
        if not rig.loop.backend.simulated:
            say(f"To stop the arm from another terminal: touch {stop.file}")
        with rig.loop.robot, deferred_interrupts() as desk.interrupted:
            console.run()


def _check(config: DictConfig, keys: _ConsoleKeys) -> None:
    for package in ("aiohttp", "plotly"):  # The server's process needs them, and this one does not.
        if find_spec(package) is None:
            raise ModuleNotFoundError(name=package)
    if not (keys.port.isascii() and keys.port.isdigit() and int(keys.port) < 2**16):
        raise ConfigError(f"console.port must be a number from 0 to 65535, not '{keys.port}'.")
    if config.clock != "wall":
        raise ConfigError("The console keeps a person's pace, so it needs clock=wall.")


def _runs_folder(keys: _ConsoleKeys, out: Path) -> Path:
    if keys.runs is not None:
        return Path(keys.runs).expanduser().resolve()
    usual = Path("runs").resolve()
    return usual if out.resolve().is_relative_to(usual) else out.resolve()
