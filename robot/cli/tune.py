"""Find the strategy, horizon, join and monitor that suit a policy, and write them to best.yaml.

A strategy or a horizon that you give is kept. On an arm nothing moves, and it proposes a blinded trial.

Examples:
  policyloop tune task=conveyor latency_ms=200 out=runs/tuned
  policyloop eval --config runs/tuned/best.yaml
  policyloop tune policy=remote policy.address=localhost:5555 episodes=2000 workers=4
  policyloop tune disturbance=shove tune.max_calls_per_100_ticks=6
"""

from omegaconf import DictConfig
from rich.table import Column, Table

from policyloop.robot.cli.display import say
from policyloop.robot.cli.terminal import Terminal
from policyloop.robot.config.compose import settings
from policyloop.robot.config.grid import label
from policyloop.robot.errors import quoted
from policyloop.robot.evaluation.runs import choose_out
from policyloop.robot.evaluation.statistics import share
from policyloop.robot.evaluation.tuning.outcome import Tuning
from policyloop.robot.evaluation.tuning.subject import ConfiguredSubject
from policyloop.robot.evaluation.tuning.tuner import BEST, PLOT, TRIAL, TuneKeys, tune

_SHOWN = 8


def main(config: DictConfig) -> None:
    out = choose_out(config, "tune")
    tuning = tune(ConfiguredSubject(config, out), settings(config.tune, TuneKeys), Terminal())
    if tuning.proposed is not None:
        say(f"{tuning.verdict}\nStart it: policyloop eval --config {quoted(out / TRIAL)}")
        return
    say(_table(tuning))
    say(f"{tuning.verdict}\nEpisodes: {tuning.episodes}. Policy calls: {tuning.calls}.")
    say(f"Plot: {out / PLOT}\nUse it: policyloop eval --config {quoted(out / BEST)}")


def _table(tuning: Tuning) -> Table:
    caption = "Brackets hold 95% intervals. Calls are per 100 ticks. The search flatters its winner."
    table = Table(Column("in the search", overflow="fold"), "success", "ticks to\nsuccess", "calls")
    table.caption, table.caption_justify = caption, "left"
    for rank, score in enumerate(tuning.searched):
        summary, is_default = score.summary, score.candidate == tuning.default
        if rank < _SHOWN or is_default:
            table.add_row(
                label(score.candidate.values) + " (default)" * is_default,
                share(summary.successes, summary.episodes),
                "-" if summary.mean_ticks_to_success is None else f"{summary.mean_ticks_to_success:.1f}",
                f"{summary.calls_per_100_ticks:.1f}",
            )
    return table
