"""`eval -m`: the same seeds under every combination of some keys' values."""

import json
from collections.abc import Sequence
from pathlib import Path

from policyloop.robot.cli.scoreboard import Scoreboard
from policyloop.robot.config.compose import settings, to_plain
from policyloop.robot.config.grid import Variant, blaming, expand
from policyloop.robot.config.overrides import escape
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import earlier_results, lock, require_usable
from policyloop.robot.evaluation.runs import RunKeys, choose_out, stored_config
from policyloop.robot.evaluation.sweep import Cell, Sweep, require_continuable
from policyloop.robot.evaluation.trial import wants_trial
from policyloop.robot.evaluation.workers.executors import open_executor


def main(arguments: Sequence[str]) -> None:
    variants = expand(arguments)
    first = variants[0]
    out, resume = choose_out(first.config, "sweep"), settings(first.config, RunKeys).resume
    cells = [Cell(values=dict(variant.values), folder=variant.folder) for variant in variants]
    sweep = Sweep(keys=list(first.values), cells=cells)
    require_continuable(out, sweep, resume)
    for variant in variants:
        _place(variant, out / variant.folder)
    variants = _by_policy(variants)
    with open_executor(variants) as executor:
        previews = executor.check()
        with lock(out):
            require_continuable(out, sweep, resume)
            board = Scoreboard(out, sweep)
            for variant, preview in zip(variants, previews, strict=True):
                earlier = earlier_results(out / variant.folder, preview.setup)
                board.expect(variant.folder, variant.config.episodes, preview, earlier)
            with board.showing():
                executor.play(board.update)


def _place(variant: Variant, folder: Path) -> None:
    config = variant.config
    config.out = escape(str(folder))
    with blaming(variant.values):
        keys = settings(config, RunKeys)
        if wants_trial(config):
            raise ConfigError("A trial cannot be swept. Leave -m out.")
        if keys.episodes is None:
            raise ConfigError("A sweep needs a number of episodes, such as episodes=50.")
        require_usable(folder, stored_config(config, folder), keys.resume)


def _by_policy(variants: Sequence[Variant]) -> list[Variant]:
    """Cells that share a policy follow each other, so that only one model is loaded at a time."""
    groups: dict[str, list[Variant]] = {}
    for variant in variants:
        groups.setdefault(json.dumps(to_plain(variant.config)["policy"]), []).append(variant)
    return [variant for group in groups.values() for variant in group]
