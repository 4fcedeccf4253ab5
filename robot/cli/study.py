"""Find out how often a policy should replan, and how far a monitor can be trusted.

`horizon` maps success over the actions executed between predictions. Given a policy, it uses that one.
Otherwise it trains one for each context length, from a memoryless expert and from one with hidden pauses.

`errors` moves one action by a few millimetres, and measures whether that error grows or dies away, both when
the later actions are replayed (open loop) and when the policy replans (closed loop).

`monitor` replays a recording to a monitor, as it is and with seeded edits: an object moved, a camera bumped
or covered, and the light changed. It needs no policy and no simulator.

Examples:
  policyloop study horizon policy.path=runs/model episodes=50
  policyloop study horizon 'training.contexts=[1,12]' 'horizons=[1,4,12,32]' out=runs/horizon
  policyloop study errors task=push episodes=5
  policyloop study monitor backend=dataset backend.path=runs/recorded monitor=latent
"""

from pathlib import Path

from omegaconf import DictConfig
from rich.table import Table

from policyloop.robot.cli.alarms import show_summary, ticks
from policyloop.robot.cli.display import console
from policyloop.robot.cli.terminal import Terminal
from policyloop.robot.config.compose import compose
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.evaluation.runs import choose_out
from policyloop.robot.evaluation.statistics import share
from policyloop.robot.evaluation.studies.errors import study_errors
from policyloop.robot.evaluation.studies.growth import Label
from policyloop.robot.evaluation.studies.horizon import study_horizon
from policyloop.robot.evaluation.studies.monitor import study_monitor

_OWN_KEYS = {
    "horizon": ("horizons", "retrain", "training"),
    "errors": ("error_mm", "directions", "windows", "every", "kinematics"),
    "monitor": ("window", "edits"),
}


def main(config: DictConfig) -> None:
    if len(config.words) != 1:
        raise ConfigError("Name one study: `policyloop study horizon`, `study errors` or `study monitor`.")
    study, defaults = config.words[0], compose("study", [])
    if study not in _OWN_KEYS:
        raise unknown_name("study", study, _OWN_KEYS)
    for other, keys in _OWN_KEYS.items():
        if other != study and (stray := [key for key in keys if config[key] != defaults[key]]):
            raise ConfigError(
                f"'{stray[0]}' belongs to `study {other}`, and `study {study}` has no use for it."
            )
    if study == "monitor":
        _monitor(config, choose_out(config, "study-monitor"))
        return
    if config.policy is None or config.teleop is not None:
        raise ConfigError("A study measures a policy alone. Leave out policy=none and teleop=.")
    out = choose_out(config, f"study-{study}")
    with Terminal() as terminal:
        table = (_horizon if study == "horizon" else _errors)(config, out, terminal)
    console.print(table)
    console.print(f"Results: {out / study}.json\nPlot: {out / study}.png")


def _horizon(config: DictConfig, out: Path, terminal: Terminal) -> Table:
    study = study_horizon(config, out, terminal)
    caption = "Brackets hold 95% intervals. Ticks are the mean to success, and calls are for each 100 ticks."
    first = "policy" if study.cells[0].expert is None else "expert"
    table = Table(
        first, "context", "horizon", "success", "ticks", "calls", caption=caption, caption_justify="left"
    )
    for cell in study.cells:
        summary = cell.summary
        table.add_row(
            cell.expert or cell.policy,
            str(cell.context),
            str(cell.horizon),
            share(summary.successes, summary.episodes),
            f"{cell.ticks_to_success[0]:.1f}" if summary.successes else "-",
            f"{summary.calls_per_100_ticks:.1f}",
            end_section=cell.horizon == study.cells[-1].horizon,
        )
    return table


def _errors(config: DictConfig, out: Path, terminal: Terminal) -> Table:
    study = study_errors(config, out, terminal)
    states = len(study.spreads("open"))
    caption = f"{states} states of {len(study.episodes)} episodes. The last two columns are medians."
    table = Table("loop", "K", *Label, "λ/tick", "mm at K", caption=caption, caption_justify="left")
    for row in study.summary:
        total = sum(row.counts.values())
        counts = (f"{row.counts[label]} ({row.counts[label] / total:.0%})" for label in Label)
        figures = f"{row.median_rate:+.3f}", f"{row.median_distance_mm:.3f}"
        table.add_row(row.loop, str(row.window), *counts, *figures)
    return table


def _monitor(config: DictConfig, out: Path) -> None:
    study = study_monitor(config, out, Terminal())
    show_summary(study.recorded)
    if study.replays:
        caption = "A change of light should not be flagged. Chance is the same window, unedited."
        within = f"flagged within {ticks(study.recorded.window)}"
        table = Table(
            "edit",
            within,
            "median delay",
            "by chance",
            title="Edited",
            caption=caption,
            caption_justify="left",
        )
        for score in study.edits:
            table.add_row(score.kind, str(score.flagged), ticks(score.median_delay), str(score.by_chance))
        console.print(table)
        light = study.edits[-1].new_alarm
        console.print(f"Episodes with a new alarm at any time after the light changed: {light}")
        console.print(f"Examples of the edits: {out / 'monitor.png'}")
    console.print(f"Results: {out / 'monitor.json'}")
