"""One training run, from a dataset to a folder with a policy and a monitor."""

import gc
import math
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from rich.progress import Progress
from torch import Tensor

from policyloop.policies.devices import pick_device
from policyloop.policies.flow import checkpoint
from policyloop.policies.flow.network import FlowNetwork, Shape
from policyloop.policies.shipped import locate
from policyloop.policies.training.corpus import (
    Corpus,
    choose_cameras,
    corrections,
    good_episodes,
    load_corpus,
)
from policyloop.policies.training.corrector import ServedPolicy, fit_corrector, predict_everywhere
from policyloop.policies.training.curves import PLOT, Curves, require_trackers
from policyloop.policies.training.fit import TrainingRun
from policyloop.policies.training.flow import encode_looks, fit_encoder, fit_head, fit_scales
from policyloop.policies.training.monitor import MonitorJob
from policyloop.policies.training.settings import Settings
from policyloop.robot.control.binding import Binding
from policyloop.robot.control.mapping import Mapping
from policyloop.robot.data.kinds import with_action_kind
from policyloop.robot.data.layout import UNKNOWN_UNIT, with_units
from policyloop.robot.data.reader import Dataset, open_datasets
from policyloop.robot.errors import ConfigError, quoted
from policyloop.robot.link import PolicyLink
from policyloop.robot.spec import PolicySpec, RobotSpec, names
from policyloop.robot.starts import typical_start

_CORRECTOR_HISTORY_S = 0.1
_FRAMES = "frames.u8"


class Trainer:
    """Constructing one checks the settings against the dataset, and writes nothing.

    A corrector can be fitted to whichever policy is at the end of `link`, through `mapping`.
    """

    def __init__(self, link: PolicyLink | None = None, mapping: Mapping | None = None, **keys: Any) -> None:
        try:
            self._settings = settings = msgspec.convert(keys, Settings, strict=False)
        except msgspec.ValidationError as error:
            raise ConfigError(f"{error}. See `policyloop train --help`.") from error
        settings.check(is_served=link is not None)
        require_trackers(settings.tracker_names)
        self._device = pick_device(settings.device)
        self._datasets = open_datasets([Path(path) for path in settings.datasets], settings.columns)
        if len({dataset.root for dataset in self._datasets}) < len(self._datasets):
            raise ConfigError("One dataset is named twice, which would put training episodes in validation.")
        self._robot = _common_robot(self._datasets, settings)
        if not self._robot.state:
            raise ConfigError(f"{self._datasets[0].root} records no state, which these models need.")
        self._episodes = good_episodes(self._datasets)
        torch.manual_seed(settings.seed)
        if settings.threads is not None:
            torch.set_num_threads(settings.threads)
        self._network = self._policy_network() if settings.needs_policy else None
        self._spec = self._new_spec() if self._network is None else self._network.spec
        self._served = link and ServedPolicy(link, mapping or Mapping(), self._robot, self._episodes[0])
        if not self._spec.cameras:
            self._require_no_images()
        wants_monitor = settings.fit in ("all", "monitor") and self._spec.cameras
        self._monitor = self._monitor_job() if wants_monitor else None

    def run(self, out: Path, progress: Progress) -> str:
        """Returns the keys with which `eval` uses the result."""
        settings, folder = self._settings, out / "unfinished"
        folder.mkdir(exist_ok=True)
        with Curves(out, settings.tracker_names, msgspec.to_builtins(settings)) as curves:
            augments = settings.augment is not False
            run = TrainingRun(folder, self._device, settings.seed, progress, settings.half, augments, curves)
            try:
                self._train(run, out)
            except BaseException:
                with suppress(PermissionError):  # On Windows, the traceback still holds it open.
                    (folder / _FRAMES).unlink(missing_ok=True)
                raise
        if settings.fit == "all" and self._monitor is None:
            progress.console.print("The policy reads the state alone. It has no monitor, which needs images.")
        gc.collect()  # Windows deletes no file that is still mapped.
        shutil.rmtree(folder)
        progress.console.print(f"Curves: {out / PLOT}")
        return " ".join(self._usage(out))

    def _train(self, run: TrainingRun, out: Path) -> None:
        progress = run.progress
        for warning in self._warnings():
            progress.console.print(f"Warning: {warning}", markup=False)
        for dataset in self._datasets:
            used = sum(episode.dataset is dataset for episode in self._episodes)
            progress.console.print(f"{dataset.root}: using {used} of {len(dataset.episodes)} episodes")
        corpus = load_corpus(
            self._episodes, self._spec.cameras, self._settings, run.folder / _FRAMES, progress
        )
        network = None if self._settings.fit == "monitor" else self._network
        features = None if network is None else self._fit(network, corpus, run, out)
        if self._monitor is not None:
            self._monitor.run(corpus, features, run, out)

    def _require_no_images(self) -> None:
        """Refuse whatever was asked for by name, and cannot be fitted without a camera."""
        settings = self._settings
        if settings.checkpoint is not None:
            cause = "the checkpoint reads no camera"
        else:
            cause = "cameras=[] leaves them out" if self._robot.cameras else "the dataset has no cameras"
        for key, is_asked in (
            (f"fit={settings.fit}", settings.fit == "monitor"),
            (f"encoder={settings.encoder}", settings.encoder not in (None, "policy")),
            ("mask", bool(settings.mask)),
            ("tune_encoder=true", settings.tune_encoder),
        ):
            if is_asked:
                raise ConfigError(
                    f"{key} needs images, and {cause}. "
                    "From the state alone, only a policy or a corrector can be trained."
                )

    def _warnings(self) -> Iterator[str]:
        if self._robot.sensors:
            unread = ", ".join(names(self._robot.sensors))
            yield f"these models do not read the sensors {unread}.{_state_advice(self._datasets[0])}"
        if any(len(np.unique(episode.table.get("task_index", 0))) > 1 for episode in self._episodes):
            yield "the task changes within episodes. They are learned whole, and the instruction is not read."
        if any(channel.unit == UNKNOWN_UNIT for channel in self._spec.action):
            yield (
                "the dataset does not say its units, so no robot will accept the result. "
                "Declare them, such as units.joints=deg units.gripper=percent."
            )
        if any(episode.succeeded is False for episode in self._episodes):
            yield "no episode is marked as a success, so all are taken as good. Failures will be learned too."
        if self._monitor is not None:
            yield from self._monitor.warnings
        if self._settings.intervention_weight > 1 and not any(
            corrections(episode.table).any() for episode in self._episodes
        ):
            yield "no episode in use has a takeover, so intervention_weight does nothing."

    def _fit(self, network: FlowNetwork, corpus: Corpus, run: TrainingRun, out: Path) -> Tensor:
        """Train what was asked for of the policy and its corrector. Returns the features of every frame."""
        settings, fresh = self._settings, self._settings.checkpoint is None
        network.to(self._device)
        # A server may be paid for by the hour, or go away, so it is asked first.
        predicted = self._served and self._served.predict(self._episodes, run)
        if fresh:
            fit_scales(network, corpus, run)
        if (fresh or settings.tune_encoder) and network.spec.cameras:
            fit_encoder(network, corpus, settings.steps.encoder, run)
        features = encode_looks(network.encoder, corpus, run)
        if settings.fit in ("all", "policy"):
            loss = fit_head(network, features, corpus, settings.steps.flow, run, rescale=fresh)
            start = typical_start(corpus.states[np.unique(corpus.first)], np.ptp(corpus.states, axis=0))
            network.spec = msgspec.structs.replace(network.spec, start_state=start)
            checkpoint.save(network, out, {"frames": len(corpus.states), "validation_loss": round(loss, 5)})
        if settings.fit == "corrector":
            if self._served is not None:
                whose = {key: getattr(self._served.spec, key) for key in ("name", "fingerprint")}
                network.spec = msgspec.structs.replace(network.spec, **whose)
            predicted = predicted or predict_everywhere(network, features, corpus)
            fit_corrector(network, features, predicted, corpus, settings, run, out)
        return features[0]

    def _usage(self, out: Path) -> list[str]:
        path = quoted(out)
        if self._settings.fit == "corrector":
            policy = [] if self._served else [f"policy.path={quoted(self._settings.checkpoint)}"]
            return [*policy, "corrector=residual", f"corrector.path={path}"]
        keys = [] if self._settings.fit == "monitor" else [f"policy.path={path}"]
        return keys + ([] if self._monitor is None else self._monitor.usage(out))

    def _monitor_job(self) -> MonitorJob:
        encoder = None if self._network is None else self._network.encoder
        return MonitorJob(self._settings, self._spec, encoder, len(self._episodes))

    def _policy_network(self) -> FlowNetwork:
        fresh = self._settings.checkpoint is None
        return FlowNetwork(self._new_spec(), Shape()) if fresh else self._stored_network()

    def _new_spec(self) -> PolicySpec:
        settings, history = self._settings, tuple(self._settings.history)
        if settings.fit == "corrector" and history == (0,):  # One frame shows nothing of how things move.
            history = (-math.ceil(self._robot.rate_hz * _CORRECTOR_HISTORY_S - 1e-6), 0)
        return PolicySpec.for_robot(
            self._robot,
            name="flow",
            chunk_rows=settings.chunk_rows,
            cameras=choose_cameras(self._robot, settings.cameras, settings.image_size),
            sensors=(),
            history=history,
            max_delay=min(settings.max_delay, settings.chunk_rows // 2),
        )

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


def _state_advice(dataset: Dataset) -> str:
    """How to have the numeric sensors read, where the dataset's columns can be chosen."""
    keys = [key for key in dataset.keys.sensors.values() if not dataset.info.features[key].is_camera]
    if dataset.is_ours or not keys:
        return ""
    joined = ",".join([*dataset.vectors.state, *keys])
    return f" To read columns as a part of the state, add 'columns.state=[{joined}]'."


def _common_robot(datasets: list[Dataset], settings: Settings) -> RobotSpec:
    """The first dataset's robot, which the others must match. Their cameras may differ in size."""
    robots = [with_action_kind(dataset.spec, settings.action_kind, dataset.is_ours) for dataset in datasets]
    robots = [with_units(robot, settings.units.joints, settings.units.gripper) for robot in robots]
    wanted = _traits(robots[0], settings.cameras)
    for dataset, robot in zip(datasets, robots, strict=True):
        for key, trait in _traits(robot, settings.cameras).items():
            if trait != wanted[key]:
                raise ConfigError(
                    f"The datasets differ in their {key}: {datasets[0].root} has {wanted[key]}, and "
                    f"{dataset.root} has {trait}."
                )
    return robots[0]


def _traits(robot: RobotSpec, cameras: list[str] | None) -> dict[str, object]:
    return {
        "state": [(channel.name, channel.unit) for channel in robot.state],
        "action": [(channel.name, channel.unit) for channel in robot.action],
        "kind of action": str(robot.action_kind),
        "kind of each action channel": list(map(str, robot.action_kinds)),
        "rate": robot.rate_hz,
        "cameras": sorted(name for name in names(robot.cameras) if cameras is None or name in cameras),
    }
