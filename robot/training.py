"""Training as a configuration describes it, into a folder that is claimed and resumed like a run's."""

import logging

from msgspec import Struct
from omegaconf import DictConfig

from policyloop.robot.config.catalog import Catalog
from policyloop.robot.config.compose import build, is_given, settings, to_plain
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import claim
from policyloop.robot.evaluation.runs import Frontend, choose_out, stored_config

log = logging.getLogger(__name__)
_FIXED_BY_CHECKPOINT = ("cameras", "image_size", "chunk_rows", "history", "max_delay")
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
    trainer = build({key: value for key, value in to_plain(config).items() if key not in ("out", "resume")})
    with claim(out, stored_config(config, out), keys.resume), frontend.progress_bar() as progress:
        usage = trainer.run(out, progress)
    log.info(f"Try it: policyloop eval {usage}")


def _changed(config: DictConfig, key: str) -> bool:
    return is_given(config, key) and to_plain(config)[key] != Catalog("train").default(key)
