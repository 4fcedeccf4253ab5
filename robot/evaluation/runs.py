"""A run: what is rolled out, who attends it, and the loop that stores its episodes in a folder."""

import json
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy, deepcopy
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from msgspec import Meta, Struct
from omegaconf import DictConfig
from rich.progress import Progress

from policyloop.robot.config.compose import at_default, choices_of, settings, to_plain, to_yaml
from policyloop.robot.config.targets import importable_name, join, locate
from policyloop.robot.config.wiring import (
    BorrowedPolicy,
    LinkKeys,
    LoadedPolicy,
    make_loop,
    open_devices,
    open_subscribers,
)
from policyloop.robot.control.latency import is_measured
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.errors import ConfigError, argument, for_caller
from policyloop.robot.evaluation.folder import (
    CONFIG,
    claim,
    flatten,
    open_log,
    read_config,
    require_usable,
    store_config,
)
from policyloop.robot.evaluation.results import Results
from policyloop.robot.evaluation.runner import Preview, Runner, preview
from policyloop.robot.evaluation.shipped_use import notes
from policyloop.robot.step import Step
from policyloop.robot.subscriber import Subscriber

log = logging.getLogger(__name__)
MOST_WORKERS = 1024
_EXECUTION_KEYS = ("workers", "executor", "ray")


class RayKeys(Struct):
    address: str | None
    cpus: Annotated[int, Meta(ge=1)]
    gpus: Annotated[float, Meta(ge=0)]


class RunKeys(Struct):
    episodes: Annotated[int, Meta(ge=1)] | None
    seed: Annotated[int, Meta(ge=0, le=2**53)]
    record: bool
    resume: bool
    confirm: bool
    workers: Annotated[int, Meta(ge=1, le=MOST_WORKERS)] | None = None
    executor: Literal["local", "ray"] = "local"

    @property
    def is_serial(self) -> bool:
        return self.executor == "local" and self.workers in (None, 1)


class Run(ABC):
    """Episodes to roll out into the folder `out`. It holds no device until `open` is called."""

    out: Path
    keys: RunKeys
    scored: bool = True
    values: Mapping[str, str] = {}
    """In a sweep, the values of the swept keys."""
    ray: RayKeys | None = None
    load_timeout_s: float = 120.0
    silence_s: float = 260.0
    """A worker that gives no sign of life for this long counts as lost."""
    measures_latency: bool = False
    """Whether it was given `latency_ms=measured`."""
    measured_ms: int | None = None
    """What that came to. It is measured once and stored, so that workers and a resume have the same."""
    policy_key: str = ""
    """Runs with the same key have the same policy, and so the same latency."""

    @abstractmethod
    def open(self, loaded: LoadedPolicy | None = None) -> AbstractContextManager[ControlLoop]:
        """Build and check the loop. A policy's process outlasts the block if it is kept in `loaded`."""

    @abstractmethod
    def open_subscribers(self) -> AbstractContextManager[Sequence[Subscriber]]:
        """The user's subscribers, for a process whose workers have the loops."""

    @abstractmethod
    def for_workers(self) -> Self:
        """A copy without subscribers that can be pickled. Refuses a run that workers cannot share."""

    @abstractmethod
    def stored_settings(self, shown: Preview) -> str:
        """The content of `config.yaml`, which a resume must match."""

    @abstractmethod
    def require_usable(self) -> None:
        """Refuse `out` as far as that can be done before anything is loaded."""

    @abstractmethod
    def set_latency(self, milliseconds: int) -> None:
        """Put a number in the place of `measured`."""

    def share_policy(self, loaded: LoadedPolicy) -> None:
        """If its requests may be batched, have all workers use the one policy in `loaded`."""
        return

    def preview(self, loop: ControlLoop) -> Preview:
        return preview(loop, self.keys.record)

    def note_latency(self, shown: Preview) -> None:
        """Keep what a loop has measured, if this run was waiting for that."""
        if self.measures_latency and self.measured_ms is None and shown.setup.clock == "virtual":
            self.set_latency(math.ceil(1000 * (shown.round_trip_s or 0.0)))

    def _recall_latency(self, given: object) -> None:
        self.measures_latency = is_measured(given)
        is_resumed = self.measures_latency and self.keys.resume and (self.out / CONFIG).is_file()
        if is_resumed and isinstance(stored := read_config(self.out).get("latency_ms"), int):
            self.set_latency(stored)


class ConfiguredRun(Run):
    """A run that a configuration describes."""

    def __init__(
        self,
        config: DictConfig,
        out: Path,
        scored: bool = True,
        values: Mapping[str, str] = {},
        subscribers: Sequence[Subscriber] = (),
    ) -> None:
        self.config, self.out, self.scored, self.values = config, out, scored, values
        self.keys, link = settings(config, RunKeys), settings(config.link, LinkKeys)
        self.ray = settings(config.ray, RayKeys) if self.keys.executor == "ray" else None
        self.load_timeout_s = link.warm_up_timeout_s
        # The link's own timeouts must run out first, since their errors say more. Two of them are warm-ups.
        waits_s = link.connect_timeout_s + link.request_timeout_s + link.reconnect_timeout_s
        self.silence_s = 2 * link.warm_up_timeout_s + waits_s
        self._subscribers, self._is_in_worker = subscribers, False
        self._shared_at: str | None = None
        self.policy_key = json.dumps(to_plain(config)["policy"])
        self._recall_latency(config.latency_ms)

    def set_latency(self, milliseconds: int) -> None:
        self.config.latency_ms = self.measured_ms = milliseconds

    def share_policy(self, loaded: LoadedPolicy) -> None:
        if self.config.link.batch:
            loaded.load(self.config)
            self._shared_at = loaded.address(self.load_timeout_s)

    @contextmanager
    def open(self, loaded: LoadedPolicy | None = None) -> Iterator[ControlLoop]:
        loaded = loaded if self._shared_at is None else BorrowedPolicy(self._shared_at)
        if self._is_in_worker and loaded is not None and self.config.backend:
            loaded.load(self.config)  # It loads while the simulator is imported.
            require_simulated_class(locate(str(self.config.backend.get("_target_"))))
        with open_devices(self.config, loaded=loaded) as devices:
            require_simulated(devices.backend.simulated or not self._is_in_worker)
            with make_loop(self.config, devices) as loop:
                loop.subscribers += self._subscribers
                yield loop

    @contextmanager
    def open_subscribers(self) -> Iterator[Sequence[Subscriber]]:
        with open_subscribers(self.config) as configured:
            yield [*configured, *self._subscribers]

    def for_workers(self) -> Self:
        require_virtual(self.config.clock)
        if self.config.watch is not None:
            raise ConfigError(f"A view follows one episode at a time. Leave out watch=, or {_worker_keys()}.")
        for key in ("teleop", "pedal"):
            target = importable_name(str((self.config[key] or {}).get("_target_")))
            if target.startswith("policyloop.hw."):
                raise ConfigError(f"Workers cannot share a device. Leave out {key}=, or {_worker_keys()}.")
        run = copy(self)
        run.config, run._subscribers, run._is_in_worker = deepcopy(self.config), (), True
        run.config.subscribers = []
        return run

    def stored_settings(self, shown: Preview) -> str:
        return stored_config(self.config, self.out)

    def require_usable(self) -> None:
        require_usable(self.out, stored_config(self.config, self.out), self.keys.resume)


class Frontend:
    """How a run meets its user. This one shows nothing, has no operator, and installs no signal handler."""

    def require_operator(self, loop: ControlLoop, scored: bool) -> None:
        """Refuse a loop that needs a person who is not there."""

    def attend(self, loop: ControlLoop, confirm: bool) -> AbstractContextManager[object]:
        """Give the loop its operator. With `confirm`, a physical arm first needs a person's go-ahead."""
        return nullcontext()

    def defer_interrupts(self) -> AbstractContextManager[Callable[[], bool]]:
        """Gives a function that says whether the user has asked to stop."""
        return nullcontext(lambda: False)

    def show(self, run: Run, results: Results) -> None:
        """Called once the run's folder is open, and after each episode."""

    def progress_bar(self) -> Progress:
        """For work other than episodes."""
        return Progress(disable=True)


Watcher = Callable[[Run, Results], None]
"""Takes the place of `Frontend.show`."""


def roll_out(
    run: Run,
    loop: ControlLoop,
    frontend: Frontend,
    watch: Watcher | None = None,
    on_step: Callable[[Step], None] = lambda step: None,
) -> Results:
    """Roll out the episodes that the run's folder lacks, one after another."""
    shown, keys, watch = run.preview(loop), run.keys, watch or frontend.show
    run.note_latency(shown)
    with (
        claim(run.out, run.stored_settings(shown), keys.resume),
        open_log(run.out, shown.setup, loop.spec, keys.record) as run_log,
    ):
        store_config(run.out, run.stored_settings(shown))  # Only now is a resume known to be accepted.
        watch(run, run_log.results)
        # The arm parks at once, not after standing still while the dataset is closed.
        with loop.robot, frontend.defer_interrupts() as should_stop:
            runner = Runner(loop, run_log, run.scored, should_stop, on_step)
            for _ in runner.roll_out(keys.seed, keys.episodes):
                if len(run_log.results.episodes) == keys.episodes:
                    run_log.flush()
                watch(run, run_log.results)
    warn_of_latency(run, shown, run_log.results)
    return run_log.results


def roll_out_attended(
    run: Run, loop: ControlLoop, frontend: Frontend, watch: Watcher | None = None
) -> Results:
    """`roll_out`, with the frontend's operator."""
    frontend.require_operator(loop, run.scored)
    with frontend.attend(loop, run.keys.confirm):
        return roll_out(run, loop, frontend, watch)


def warn_of_latency(run: Run, shown: Preview, results: Results) -> None:
    """A sweep gives one warning for all its cells instead."""
    if not run.values and (warning := shown.latency_warning(results)):
        log.info(warning)


def require_virtual(clock: object) -> None:
    if clock not in (None, "virtual"):
        raise ConfigError(
            f"Workers need {argument('clock', 'virtual')}, not {clock}. Leave out {_worker_keys()}."
        )


def require_simulated_class(factory: object) -> None:
    """Checked before a backend is built, so that workers never compete for an arm's port."""
    require_simulated(not isinstance(factory, type) or getattr(factory, "simulated", False))


def require_simulated(simulated: bool) -> None:
    if not simulated:
        raise ConfigError(f"Workers need a simulated backend. Leave out {_worker_keys()}.")


def _worker_keys() -> str:
    return for_caller(argument("workers"), "workers= and executor=")


def choose_out(config: DictConfig, command: str) -> Path:
    """The folder that the configuration's `out` names, or else a new one under runs/."""
    return run_folder(config.out, command, config.get("resume"))


def run_folder(out: Path | str | None, command: str, resume: bool) -> Path:
    if out is not None:
        return Path(out).expanduser()
    if resume:
        raise ConfigError(
            f"{argument('resume', True)} needs {argument('out')}, the folder of the run to carry on."
        )
    stem = f"runs/{command}-{time.strftime('%Y%m%d-%H%M%S')}"
    return next(path for n in count(1) if not (path := Path(stem if n == 1 else f"{stem}-{n}")).exists())


def stored_config(config: DictConfig, out: Path) -> str:
    """The content of `config.yaml`. The choice of workers changes no result, so it is left out."""
    left_out = _EXECUTION_KEYS if "executor" in config else ("console", "workers")
    values = {key: item for key, item in to_plain(config).items() if key not in left_out} | {"out": str(out)}
    if (out / CONFIG).is_file():
        _forget_later_keys(values, list(read_config(out)), config)
    return to_yaml(values, choices_of(config)) + notes(flatten(values))


def _forget_later_keys(node: dict[str, Any], stored: list[str], config: DictConfig, parent: str = "") -> None:
    """A key that is newer than the run, and left at its default, must not stop the run from resuming."""
    for name, item in list(node.items()):
        key = join(parent, name)
        if isinstance(item, dict) and any(known.startswith(f"{key}.") for known in stored):
            _forget_later_keys(item, stored, config, key)
        elif key not in stored and item != {} and at_default(config, key):
            del node[name]
