"""The monitor's share of a training run: which encoder it gets, and whether the episodes are enough."""

import itertools
import shlex
from pathlib import Path

from msgspec.structs import replace
from torch import Tensor, nn

from policyloop.policies.training.corpus import Corpus, held_out_count
from policyloop.policies.training.encoders import Recipe, encoder_recipe
from policyloop.policies.training.fit import Workshop
from policyloop.policies.training.flow import encode_all
from policyloop.policies.training.monitor import fit_monitor
from policyloop.policies.training.settings import Settings
from policyloop.robot.control.monitors.conformal import DEFAULT_RATE, episodes_needed
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import PolicySpec


class MonitorJob:
    """`spec` says which joints and cameras are read, and `episodes` counts the good ones."""

    def __init__(
        self, settings: Settings, spec: PolicySpec, policy_encoder: nn.Module | None, episodes: int
    ) -> None:
        self._settings = settings
        spec = replace(spec, name="latent", chunk_rows=settings.monitor_gap, history=(0,))
        self._spec = replace(spec, methods=(), max_delay=None, fingerprint="", start_state=())
        self._shortfall = _shortfall(episodes, settings)
        if self._shortfall and settings.fit == "monitor":
            raise ConfigError(self._shortfall)
        self._shares_encoder = settings.monitor_encoder == "policy"
        if self._shares_encoder and policy_encoder is not None:
            self._recipe: Recipe = lambda corpus, shop: policy_encoder
        else:
            self._recipe = encoder_recipe(settings.monitor_encoder, self._spec, settings)

    def run(self, corpus: Corpus, policy_features: Tensor | None, shop: Workshop, out: Path) -> None:
        encoder = self._recipe(corpus, shop)
        known = policy_features if self._shares_encoder else None
        features = encode_all(encoder, corpus, shop) if known is None else known
        fit_monitor(encoder, features, self._spec, corpus, self._settings.steps.monitor, shop, out)
        if self._shortfall:
            shop.progress.console.print(f"The policy is ready, but its monitor is not. {self._shortfall}")

    def usage(self, out: Path) -> list[str]:
        """The keys with which `eval` uses the monitor; none if it cannot meet the rate asked for."""
        if self._shortfall:
            return []
        rate = self._settings.false_alarm_rate
        path = [f"monitor.path={shlex.quote(str(out))}"] if self._settings.fit == "monitor" else []
        return [
            "monitor=latent",
            *path,
            *([] if rate == DEFAULT_RATE else [f"monitor.false_alarm_rate={rate}"]),
        ]


def _shortfall(episodes: int, settings: Settings) -> str | None:
    needed, fraction = episodes_needed(settings.false_alarm_rate), settings.validation_fraction
    if (held_out := held_out_count(episodes, fraction)) >= needed:
        return None
    fewest = int((needed - 1) / fraction)
    total = next(count for count in itertools.count(fewest) if held_out_count(count, fraction) >= needed)
    return (
        f"false_alarm_rate={settings.false_alarm_rate:g} needs at least {needed} held-out good episodes, and "
        f"validation_fraction={fraction:g} of {episodes} gives {held_out}. Record {total} good "
        "episodes in all, or raise validation_fraction or false_alarm_rate."
    )
