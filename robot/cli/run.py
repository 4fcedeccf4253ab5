"""Deploy a policy on the wall clock, recording, until Ctrl-C.

In simulation a new episode follows each one that ends. The episode that Ctrl-C or a fault cuts short is kept.

Examples:
  policyloop run
  policyloop run policy=remote policy.address=localhost:5555 monitor=latent
"""

import logging
from contextlib import nullcontext
from pathlib import Path

from omegaconf import DictConfig
from rich.table import Table

from policyloop.robot.cli.display import console
from policyloop.robot.cli.terminal import Terminal
from policyloop.robot.config.compose import is_given
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.data.playback import DatasetBackend
from policyloop.robot.data.recorder import writer_started_early
from policyloop.robot.evaluation.alarms import AlarmReport
from policyloop.robot.evaluation.replay import plays_recording
from policyloop.robot.evaluation.runs import ConfiguredRun, choose_out, roll_out_attended

log = logging.getLogger(__name__)


def main(config: DictConfig) -> None:
    run_command(config, "run", scored=False)


def run_command(config: DictConfig, command: str, scored: bool, countdown_s: float | None = None) -> None:
    """What `run`, `eval` and `collect` have in common."""
    run = ConfiguredRun(config, choose_out(config, command), scored)
    with Terminal(reports=True, countdown_s=countdown_s) as terminal:
        if not run.keys.is_serial:
            from policyloop.robot.evaluation.workers.executors import execute  # It imports the encoders.

            execute(run, terminal)
            return
        run.require_usable()
        names_policy = config.policy is not None and is_given(config, "policy")
        if config.monitor is not None and not names_policy and plays_recording(config):
            _rehearse_monitor(config, run.out, terminal)
            return
        records = run.keys.record and not plays_recording(config)
        with writer_started_early() if records else nullcontext(), run.open() as loop:
            if isinstance(loop.backend, DatasetBackend):
                _rehearse(config, loop, run.out, terminal)
            else:
                roll_out_attended(run, loop, terminal)


def _rehearse(config: DictConfig, loop: ControlLoop, out: Path, terminal: Terminal) -> None:
    from policyloop.robot.evaluation.rehearsal import rehearse  # Matplotlib is slow to import.

    _warn_of_record(config)
    found, alarms = rehearse(config, loop, out, terminal)
    title = f"Predicted against recorded, over {found.ticks} ticks of {len(found.episodes)} episodes"
    table = Table("joint", "unit", "mean error", "largest", "bias", "standing still", title=title)
    for joint in found.joints:
        figures = (joint.mean_error, joint.max_error, joint.bias, joint.still_error)
        table.add_row(joint.joint, joint.unit, *(f"{figure:.4f}" for figure in figures))
    console.print(table)
    if worse := [joint.joint for joint in found.joints if joint.mean_error > joint.still_error]:
        console.print(f"No better than standing still: {', '.join(worse)}. Check the mapping.")
    console.print(f"Figures: {out / 'actions.json'}\nPlot: {out / 'actions.png'}")
    if alarms is not None:
        _show_alarms(alarms, out)


def _rehearse_monitor(config: DictConfig, out: Path, terminal: Terminal) -> None:
    from policyloop.robot.evaluation.rehearsal import rehearse_monitor

    _warn_of_record(config)
    if config.policy is not None:
        log.info("The monitor runs alone. To compare a policy's actions too, name it, such as policy=flow.")
    _show_alarms(rehearse_monitor(config, out, terminal), out)


def _warn_of_record(config: DictConfig) -> None:
    if config.record and is_given(config, "record"):
        log.warning("record=true does nothing with backend=dataset. To copy episodes, use `dataset filter`.")


def _show_alarms(report: AlarmReport, out: Path) -> None:
    from policyloop.robot.cli.alarms import show_alarms, show_summary

    show_alarms(report)
    show_summary(report)
    console.print(f"Alarms: {out / 'alarms.json'}")
