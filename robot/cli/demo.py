"""Watch the shipped camera policy pick up a cube that gets shoved, without and with the monitor.

Both runs use the same seeds and the same latency, with the policy served from another process.
It prints a table, writes a side-by-side video, and leaves each run's rollouts as a LeRobot dataset.

Examples:
  policyloop demo
  policyloop demo episodes=50 seed=100 out=runs/demo
"""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from omegaconf import DictConfig

from policyloop.robot.cli.display import console, offer_report, results_table
from policyloop.robot.cli.terminal import Terminal
from policyloop.robot.config.compose import settings
from policyloop.robot.config.wiring import make_loop, open_devices
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import DATASET, claim, require_usable
from policyloop.robot.evaluation.runs import ConfiguredRun, choose_out, roll_out, stored_config
from policyloop.robot.evaluation.video import Reel, Spectated, write_side_by_side


class _Keys(Struct):
    video_episodes: Annotated[int, Meta(ge=1)]
    episodes: Annotated[int, Meta(ge=1)]
    resume: bool


def main(config: DictConfig) -> None:
    out, keys = choose_out(config, "demo"), settings(config, _Keys)
    if config.monitor is None:
        raise ConfigError("The demo compares a run with a monitor to one without. Use monitor=latent.")
    if keys.resume:
        raise ConfigError("A demo cannot be resumed. Leave out resume=true, and choose a new out=.")
    require_usable(out, stored_config(config, out), resume=False)
    runs = {"no monitor": _as_eval(config, monitored=False), "monitor": _as_eval(config, monitored=True)}
    with open_devices(config) as devices:
        backend = devices.backend
        if not isinstance(backend, Spectated):
            raise ConfigError("The demo needs backend=sim. To drive another backend, use `policyloop run`.")
        loops = {title: make_loop(run, devices) for title, run in runs.items()}
        reels = {title: Reel(keys.video_episodes) for title in runs}
        with claim(out, stored_config(config, out), resume=False), Terminal() as terminal:
            console.print(f"Rolling out {keys.episodes} seeds twice, with {config.latency_ms} ms of latency.")
            results = {
                title: roll_out(
                    ConfiguredRun(run, _folder(out, title)), loops[title], terminal, on_step=reels[title].add
                )
                for title, run in runs.items()
            }
            console.print(results_table(results))
            write_side_by_side(out / "demo.mp4", backend, reels)
    console.print(f"Video: {out / 'demo.mp4'}")
    if config.record:
        console.print(f"Datasets: {', '.join(str(_folder(out, title) / DATASET) for title in runs)}")
    offer_report(out)


def _as_eval(config: DictConfig, monitored: bool) -> DictConfig:
    """The configuration with which `eval` would repeat one of the two runs."""
    run = DictConfig({key: value for key, value in config.items_ex(resolve=False) if key != "video_episodes"})
    run.monitor = run.monitor if monitored else None
    return run


def _folder(out: Path, title: str) -> Path:
    return out / title.replace(" ", "_")
