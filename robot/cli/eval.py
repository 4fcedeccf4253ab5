"""Run scored episodes, record them, and print the success rate with its interval.

With -m, comma-separated values are swept: each combination plays the same seeds, and is a row in one table.

Examples:
  policyloop eval episodes=50
  policyloop eval strategy=sync horizon=32 disturbance=shove monitor=latent
  policyloop eval policy=remote policy.address=localhost:5555 latency_ms=100 out=runs/mine
  policyloop eval -m strategy=sync,rtc latency_ms=0,100,300 workers=2
  policyloop eval --config my_arm.yaml policy.path=runs/old trial.b="policy.path=runs/new"
"""

import logging
from pathlib import Path

from omegaconf import DictConfig

from policyloop.robot.cli.display import progress_bar
from policyloop.robot.cli.episodes import report_run, run_command
from policyloop.robot.cli.trial import run_trial
from policyloop.robot.config.compose import settings
from policyloop.robot.config.grid import Variant
from policyloop.robot.config.overrides import escape
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import require_usable
from policyloop.robot.evaluation.results import Results
from policyloop.robot.evaluation.runs import RunKeys, choose_out, stored_config
from policyloop.robot.evaluation.trial import wants_trial
from policyloop.robot.evaluation.workers.executors import is_serial, open_executor

log = logging.getLogger(__name__)


def main(config: DictConfig) -> None:
    if wants_trial(config):
        if not is_serial(config):
            raise ConfigError("A trial plays one episode at a time. Leave workers and executor out.")
        run_trial(config)
    elif is_serial(config):
        run_command(config, "eval", scored=True)
    else:
        _run_on_workers(config)


def _run_on_workers(config: DictConfig) -> None:
    out, keys = choose_out(config, "eval"), settings(config, RunKeys)
    require_usable(out, stored_config(config, out), keys.resume)
    config.out = escape(str(out))
    so_far: dict[Path, Results] = {}
    with open_executor([Variant({}, config)]) as executor:
        (preview,) = executor.check()
        try:
            with progress_bar() as progress:
                bar = progress.add_task(out.name, total=keys.episodes)

                def watch(out: Path, results: Results) -> None:
                    show = progress.update if so_far else progress.reset  # Earlier episodes are no speed.
                    show(bar, completed=len(results.episodes))
                    so_far[out] = results

                executor.play(watch)
        finally:
            if so_far:
                report_run(so_far[out], out)
    if note := preview.latency_warning(so_far[out]):
        log.info(note)
