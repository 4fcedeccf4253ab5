"""Training as a configuration describes it, into a folder that is claimed and resumed like a run's."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from msgspec import Struct
from omegaconf import DictConfig

from policyloop.robot.config.catalog import Catalog
from policyloop.robot.config.compose import build, is_given, settings, to_plain
from policyloop.robot.config.wiring import LoadedPolicy, connect_policy, make_loop, open_devices
from policyloop.robot.control.corrector import ResidualCorrector
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.errors import ConfigError, quoted
from policyloop.robot.evaluation.folder import claim
from policyloop.robot.evaluation.runner import preview
from policyloop.robot.evaluation.runs import ConfiguredRun, Frontend, choose_out, stored_config

log = logging.getLogger(__name__)
_FIXED_BY_CHECKPOINT = ("cameras", "image_size", "chunk_rows", "history", "max_delay")
_NOT_ITS = ("out", "resume", "policy", "mapping", "link")
_CARDS = ("policy.json", "monitor.json", "corrector.json")


class _Keys(Struct):
    resume: bool


def train(config: DictConfig, frontend: Frontend) -> None:
    out, keys = choose_out(config, "train"), settings(config, _Keys)
    if keys.resume and any((out / name).exists() for name in _CARDS) and not (out / "unfinished").exists():
        log.info(f"The training in {out} has already finished.")
        return
    if config.checkpoint is not None and (
        fixed := [key for key in _FIXED_BY_CHECKPOINT if _changed(config, key)]
    ):
        raise ConfigError(
            f"A checkpoint keeps its own {' and '.join(fixed)}. Leave out that, or checkpoint=."
        )
    with ExitStack() as stack:
        served = {}
        if config.policy is not None:
            (loaded := stack.enter_context(LoadedPolicy())).load(config)
            served = {
                "link": stack.enter_context(connect_policy(config, loaded)),
                "mapping": build(config.mapping),
            }
        trainer = build(
            {key: value for key, value in to_plain(config).items() if key not in _NOT_ITS}, **served
        )
        with claim(out, stored_config(config, out), keys.resume), frontend.progress_bar() as progress:
            usage = trainer.run(out, progress)
    log.info(f"Try it: {'add' if served else 'policyloop eval'} {usage}")


def refine(config: DictConfig, frontend: Frontend) -> None:
    """Refine the configuration's corrector in its loop. It runs as `eval` would, but records nothing."""
    run = ConfiguredRun(config, choose_out(config, "refine"))
    if run.keys.resume:
        raise ConfigError(f"To refine it further, give corrector.path={run.out} and another out=.")
    if (fitted := build(config.corrector)) is None:
        raise ConfigError("There is no corrector to refine. Fit one with `policyloop train fit=corrector`.")
    run.require_usable()

    @contextmanager
    def open_loop(corrector: ResidualCorrector) -> Iterator[ControlLoop]:
        with open_devices(config) as devices, make_loop(config, devices, corrector=corrector) as loop:
            run.note_latency(preview(loop, record=False))
            yield loop

    refiner = build(config.ppo)
    with (
        closing(refiner.open(open_loop, fitted.folder)) as env,
        claim(run.out, stored_config(config, run.out), resume=False),
        frontend.progress_bar() as progress,
    ):
        refiner.run(env, run.keys.seed, run.out, progress)
    log.info(f"Try it: add corrector=residual corrector.path={quoted(run.out)}")


def _changed(config: DictConfig, key: str) -> bool:
    return is_given(config, key) and to_plain(config)[key] != Catalog("train").default(key)
