"""One training run, from a dataset to a folder with a policy and a monitor."""

import shlex
import shutil
from pathlib import Path
from typing import Any

import msgspec
import torch
from msgspec.structs import replace
from rich.progress import Progress
from torch import Tensor

from policies.devices import pick_device
from policies.flow import checkpoint
from policies.flow.network import FlowNetwork, Shape
from policies.shipped import locate
from policies.training.corpus import Corpus, choose_cameras, load_corpus
from policies.training.corrector import fit_corrector
from policies.training.fit import Workshop
from policies.training.flow import encode_all, fit_encoder, fit_head
from policies.training.monitor import fit_monitor
from policies.training.settings import Settings, Units
from robot.control.binding import Binding
from robot.data.reader import Dataset
from robot.errors import ConfigError
from robot.spec import Channel, PolicySpec, RobotSpec

_UNKNOWN = "unknown"


class Trainer:
    """Constructing one checks the settings against the dataset, and writes nothing."""

    def __init__(self, **keys: Any) -> None:
        try:
            self._settings = settings = msgspec.convert(keys, Settings, strict=False)
        except msgspec.ValidationError as error:
            raise ConfigError(f"{error}. See `policyloop train --help`.") from error
        self._device = pick_device(settings.device)
        self._dataset = Dataset(Path(settings.dataset))
        self._robot = _with_units(self._dataset.spec, settings.units)
        torch.manual_seed(settings.seed)
        if settings.threads is not None:
            torch.set_num_threads(settings.threads)
        self._network = self._new_network() if settings.checkpoint is None else self._stored_network()
        if settings.fit in ("monitor", "corrector") and settings.checkpoint is None:
            raise ConfigError(f"fit={settings.fit} needs checkpoint=, the policy whose encoder it is to use.")

    def run(self, out: Path, progress: Progress) -> str:
        """Returns the keys with which `eval` uses the result."""
        settings, network = self._settings, self._network.to(self._device)
        shop = Workshop(out / "unfinished", self._device, settings.seed, progress)
        shop.folder.mkdir(exist_ok=True)
        frames = shop.folder / "frames.u8"
        try:
            corpus = load_corpus(self._dataset, network.spec.cameras, settings, frames, progress)
            features = self._fit_policy(corpus, shop, out) if settings.fit in ("all", "policy") else None
            if settings.fit == "corrector":
                fit_corrector(network, encode_all(network.encoder, corpus, shop), corpus, settings, shop, out)
            if settings.fit in ("all", "monitor"):
                spec = replace(network.spec, name="latent", chunk_rows=settings.monitor_gap, history=(0,))
                spec = replace(spec, methods=(), max_delay=None, fingerprint="")
                features = encode_all(network.encoder, corpus, shop) if features is None else features
                fit_monitor(network.encoder, features, spec, corpus, settings.steps.monitor, shop, out)
        finally:
            frames.unlink(missing_ok=True)
        shutil.rmtree(shop.folder)
        usage = {
            "all": "policy.path={} monitor=latent",
            "policy": "policy.path={}",
            "corrector": "corrector=residual corrector.path={}",
        }
        return usage.get(settings.fit, "monitor=latent monitor.path={}").format(shlex.quote(str(out)))

    def _fit_policy(self, corpus: Corpus, shop: Workshop, out: Path) -> Tensor:
        network, steps = self._network, self._settings.steps
        if self._settings.checkpoint is None:
            fit_encoder(network, corpus, steps.encoder, shop)
        features = encode_all(network.encoder, corpus, shop)
        loss = fit_head(
            network, features, corpus, steps.flow, shop, rescale=self._settings.checkpoint is None
        )
        checkpoint.save(network, out, {"frames": len(features), "validation_loss": round(loss, 5)})
        return features

    def _new_network(self) -> FlowNetwork:
        settings = self._settings
        spec = PolicySpec.for_robot(
            self._robot,
            name="flow",
            chunk_rows=settings.chunk_rows,
            cameras=choose_cameras(self._dataset, settings.cameras, settings.image_size),
            history=tuple(settings.history),
            max_delay=min(settings.max_delay, settings.chunk_rows // 2),
        )
        return FlowNetwork(spec, Shape())

    def _stored_network(self) -> FlowNetwork:
        network = checkpoint.load(locate(self._settings.checkpoint, "", checkpoint.CARD, "checkpoint"))
        Binding(self._robot, network.spec)
        for key in ("state", "action"):
            ours, theirs = (
                [(c.name, c.unit) for c in getattr(spec, key)] for spec in (self._robot, network.spec)
            )
            if ours != theirs:
                raise ConfigError(f"The dataset's {key} is {ours}, but the checkpoint's is {theirs}.")
        return network


def _with_units(spec: RobotSpec, units: Units) -> RobotSpec:
    """LeRobot datasets do not record units, so the user declares them."""

    def declared(channel: Channel) -> Channel:
        unit = units.gripper if "gripper" in channel.name.lower() else units.joints
        return replace(channel, unit=unit) if unit and channel.unit == _UNKNOWN else channel

    return replace(spec, state=tuple(map(declared, spec.state)), action=tuple(map(declared, spec.action)))
