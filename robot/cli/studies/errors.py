"""`study errors`: the loop that `eval` would build, on a simulator that can be rewound."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from omegaconf import DictConfig
from rich.table import Table

from policyloop.robot.cli.display import console, progress_bar
from policyloop.robot.config.compose import build, settings
from policyloop.robot.config.wiring import make_loop, open_devices
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import claim, require_usable, store_config
from policyloop.robot.evaluation.results import Setup
from policyloop.robot.evaluation.runner import describe
from policyloop.robot.evaluation.runs import choose_out, stored_config
from policyloop.robot.evaluation.studies.errors import FORMAT, Design, ErrorStudy, probe_episode
from policyloop.robot.evaluation.studies.errors_plot import draw
from policyloop.robot.evaluation.studies.growth import Label
from policyloop.robot.evaluation.studies.probe import Probe
from policyloop.robot.evaluation.studies.rewind import Rewinder
from policyloop.robot.files import read_versioned_json, write_json

log = logging.getLogger(__name__)


class _Keys(Struct):
    episodes: Annotated[int, Meta(ge=1)]
    seed: Annotated[int, Meta(ge=0, le=2**53)]
    resume: bool


def main(config: DictConfig) -> None:
    out, keys, design = choose_out(config, "study-errors"), settings(config, _Keys), settings(config, Design)
    design.windows = sorted(set(design.windows))
    _require_repeatable(config)
    require_usable(out, stored_config(config, out), keys.resume)
    with open_devices(config) as ends:
        rewinder = Rewinder(ends.backend)
        arms = build(config.kinematics).arms(rewinder.spec, "kinematics")
        with make_loop(config, replace(ends, backend=rewinder)) as loop:
            if loop.max_ticks is None or loop.max_ticks < design.windows[-1]:
                raise ConfigError(f"Set max_ticks to the longest window, {design.windows[-1]}, or more.")
            with claim(out, stored_config(config, out), keys.resume):
                study = _begin(out / "errors.json", describe(loop), design)
                store_config(out, stored_config(config, out))
                _measure(study, Probe(loop, rewinder, arms), keys, out / "errors.json")
    _report(study, out)


def _require_repeatable(config: DictConfig) -> None:
    reasons = {
        "disturbance": config.disturbance is not None and "A disturbance cannot be rewound.",
        "monitor": config.monitor is not None and "An alarm would give one branch other noise than its pair.",
        "clock": config.clock == "wall" and "Branches repeat only on the virtual clock.",
        "record": config.record and "Branches are not recorded.",
    }
    for key, reason in reasons.items():
        if reason:
            raise ConfigError(f"{reason} Leave out {key}=.")


def _begin(path: Path, setup: Setup, design: Design) -> ErrorStudy:
    if not path.exists():
        return ErrorStudy(setup=setup, design=design)
    study = read_versioned_json(path, ErrorStudy, FORMAT)
    if (study.setup.policy, study.setup.fingerprint) != (setup.policy, setup.fingerprint):
        raise ConfigError(f"{path} is about another policy. Use the same one, or choose another out=.")
    return study


def _measure(study: ErrorStudy, probe: Probe, keys: _Keys, path: Path) -> None:
    with progress_bar() as progress:
        bar = progress.add_task("episodes", total=keys.episodes, completed=len(study.episodes))
        for seed in range(keys.seed + len(study.episodes), keys.seed + keys.episodes):
            study.add(probe_episode(probe, study.design, seed))
            write_json(path, study)
            progress.advance(bar)


def _report(study: ErrorStudy, out: Path) -> None:
    states, paired = len(study.spreads("open")), len(study.spreads("closed"))
    if not states:
        raise ConfigError("No episode was long enough to probe. Use shorter windows, or a smaller every.")
    if paired < states:
        log.warning(
            f"At {states - paired} of {states} states the policy did not repeat itself, so those have no "
            "closed-loop result. Draw its noise from `request.rng()`."
        )
    draw(study, out / "errors.png")
    caption = f"{states} states of {len(study.episodes)} episodes. The last two columns are medians."
    table = Table("loop", "K", *Label, "λ/tick", "mm at K", caption=caption, caption_justify="left")
    for row in study.summary:
        total = sum(row.counts.values())
        counts = (f"{row.counts[label]} ({row.counts[label] / total:.0%})" for label in Label)
        figures = f"{row.median_rate:+.3f}", f"{row.median_distance_mm:.3f}"
        table.add_row(row.loop, str(row.window), *counts, *figures)
    console.print(table)
    console.print(f"Results: {out / 'errors.json'}\nPlot: {out / 'errors.png'}")
