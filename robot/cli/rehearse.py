"""What `eval backend=dataset` does in place of scoring."""

from pathlib import Path

from omegaconf import DictConfig
from rich.table import Table

from policyloop.robot.cli.display import console, progress_bar
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.data.playback import DatasetBackend
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation import rehearsal
from policyloop.robot.files import write_json


def compare_actions(config: DictConfig, loop: ControlLoop, backend: DatasetBackend, out: Path) -> None:
    episodes = backend.dataset.episodes[config.seed :][: config.episodes]
    if not episodes:
        raise ConfigError(f"seed={config.seed} is the first episode, and there are {len(backend.dataset)}.")
    if loop.spec.command:
        raise ConfigError("A dataset's actions are compared as they were recorded. Use action_space=native.")
    takes = []
    with progress_bar() as progress:
        for episode in progress.track(episodes, description=out.name):
            loop.instruction = episode.instruction if config.instruction is None else config.instruction
            takes.append(rehearsal.rehearse(loop, backend, episode.index, config.max_ticks))
    found = rehearsal.sum_up(takes, loop.spec, loop.link.spec.name)
    write_json(out / "actions.json", found)
    rehearsal.plot(takes, loop.spec, out / "actions.png")
    console.print(_table(found))
    if worse := [joint.joint for joint in found.joints if joint.mean_error > joint.still_error]:
        console.print(f"No better than standing still: {', '.join(worse)}. Check the mapping.")
    console.print(f"Figures: {out / 'actions.json'}\nPlot: {out / 'actions.png'}")


def _table(found: rehearsal.Rehearsal) -> Table:
    title = f"Predicted against recorded, over {found.ticks} ticks of {len(found.episodes)} episodes"
    table = Table("joint", "unit", "mean error", "largest", "bias", "standing still", title=title)
    for joint in found.joints:
        figures = (joint.mean_error, joint.max_error, joint.bias, joint.still_error)
        table.add_row(joint.joint, joint.unit, *(f"{figure:.4f}" for figure in figures))
    return table
