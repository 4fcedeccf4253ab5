"""A run's folder: its configuration, its results and its dataset, kept in agreement."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import yaml
from msgspec.structs import replace

from policyloop.released import current_name
from policyloop.robot.checkpoints import released_policy
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.data.layout import read_info
from policyloop.robot.data.recorder import Recorder
from policyloop.robot.errors import ConfigError, StopReason, argument, for_caller
from policyloop.robot.evaluation.results import Results, Setup, summarise
from policyloop.robot.evaluation.results_file import RESULTS as RESULTS
from policyloop.robot.evaluation.results_file import ResultsFile, read_results
from policyloop.robot.evaluation.shipped_use import ShippedUse, stored_uses
from policyloop.robot.files import (
    DRAFT_SUFFIX,
    read_text,
    saved_config_format,
    write_atomically,
)
from policyloop.robot.lock import lock_folder
from policyloop.robot.spec import RobotSpec

if TYPE_CHECKING:
    from policyloop.robot.data.reader import Dataset

log = logging.getLogger(__name__)
CONFIG = "config.yaml"
DATASET = "dataset"
_FREE_ON_RESUME = (
    "out",
    "resume",
    "episodes",
    *(f"link.{name}_timeout_s" for name in ("connect", "warm_up", "request", "reconnect")),
    "link.keys",
    "link.shared_memory",
    "policy.address",
    "policy.path",
    "device",
    "threads",
    "confirm",
    "stop_file",
    "pedal",
    "motion.on_exit",
    "backend.port",
    "backend.append_targets",  # A run from an earlier release needs it to carry on as it began.
    "teleop.port",
    "subscribers",
    "watch",
    "countdown_s",
    "trackers",
    *(f"{part}.grippers" for part in ("backend", "policy", "teleop")),  # The dataset's units are compared.
    *(f"{part}.kinematics.scene" for part in ("action_space", "workspace", "monitor.keep_out", "console")),
)
"""Keys that do not change what an episode means. The policy itself is compared by its fingerprint."""


@contextmanager
def claim(root: Path, config_yaml: str, resume: bool) -> Iterator[None]:
    """Hold `root` for this run alone. A new run stores its configuration; an earlier one is left as it is."""
    with lock(root):
        try:
            require_usable(root, config_yaml, resume)
            if not (root / CONFIG).exists():
                store_config(root, config_yaml)
        except OSError as error:
            raise _unwritable(root, error) from error
        yield


@contextmanager
def lock(root: Path) -> Iterator[None]:
    """Make the folder, and keep other runs out of it."""
    with ExitStack() as stack:
        try:
            root.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock_folder(root))
        except BlockingIOError:
            raise ConfigError(
                f"Another run is writing to {root}. Wait for it, or choose another {argument('out')}."
            ) from None
        except OSError as error:
            raise _unwritable(root, error) from error
        yield


def _unwritable(root: Path, error: OSError) -> ConfigError:
    return ConfigError(f"Cannot write to {root}: {error.strerror}. Choose another {argument('out')}.")


def store_config(root: Path, config_yaml: str) -> None:
    write_atomically(root / CONFIG, config_yaml.encode())


def read_config(root: Path) -> dict[str, Any]:
    """The stored configuration by dotted key. It is data alone: nothing in it is resolved or built."""
    saved_config_format(text := read_text(root / CONFIG), root / CONFIG)
    try:
        return flatten(yaml.safe_load(text))
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{root / CONFIG} is damaged: {error}") from error


def read_shipped_uses(root: Path) -> dict[str, ShippedUse]:
    """The shipped checkpoints that the run used, by the key that stands for each."""
    return stored_uses(read_config(root), read_text(root / CONFIG))


def require_usable(root: Path, config_yaml: str, resume: bool) -> None:
    """Refuse a folder that holds something else, or a run that may not be carried on with these settings."""
    # A recording for Rerun is begun before the run is.
    if not root.is_dir() or all(
        path.name == CONFIG + DRAFT_SUFFIX or path.suffix == ".rrd" for path in root.iterdir()
    ):
        return
    if not (root / CONFIG).is_file():
        raise ConfigError(
            f"{root} is not empty and holds no run. Choose a new or empty folder for {argument('out')}."
        )
    if not resume:
        raise ConfigError(
            f"{root} already holds a run. Add {argument('resume', True)} to carry it on, "
            f"or choose another {argument('out')}."
        )
    # A shipped checkpoint is compared by its files, however it is named.
    before = read_config(root) | read_shipped_uses(root)
    now = flatten(yaml.safe_load(config_yaml))
    now |= stored_uses(now, config_yaml)
    changed = [
        f"{key} was {before.get(key)} and is now {now.get(key)}"
        for key in before | now
        if before.get(key) != now.get(key) and not key.startswith(_FREE_ON_RESUME)
    ]
    if changed:
        remedy = for_caller(
            "Pass what it had, or choose another `out`.",
            f"To carry it on as it was, use --config {root / CONFIG} resume=true.",
        )
        raise ConfigError(f"The run in {root} had other settings: {'; '.join(changed)}. {remedy}")


class RunLog:
    """Stores episodes in a claimed folder. `results.json` lists one only once the dataset holds it.

    A caller that writes the dataset itself gives no `recorder`, and the results that it holds as `stored`.
    """

    def __init__(
        self, root: Path, setup: Setup, recorder: Recorder | None, stored: list[dict[str, Any]] | None = None
    ) -> None:
        self.recorder = recorder
        self.storing = threading.Lock()
        """Held while an episode is stored, which beside a physical arm is done on another thread."""
        self.results = Results(setup=setup, summary=summarise([]), episodes=[])
        self._file = ResultsFile(root, self.results)
        if (earlier := earlier_results(root, setup)) is not None:
            self.results.episodes, self.results.faults = earlier.episodes, earlier.faults
            self.results.redone = earlier.redone
            if earlier.episodes and (changes := setup.changes_since(earlier.setup)):
                log.warning(f"The episodes so far in {root} were rolled out otherwise: {'; '.join(changes)}.")
        if (stored := recorder.stored if recorder else stored) is not None:
            # A crash can fall between the dataset's commit and the rewrite of the results.
            self.results.episodes = msgspec.convert(stored, list[EpisodeResult])
        self._file.rewrite()

    def begin(self, episode: EpisodeResult, scored: bool) -> None:
        """Start recording. An unscored episode on the wall clock is saved as it goes, as `episode` stands."""
        if self.recorder is not None:
            durable = not scored and self.results.setup.clock == "wall"
            so_far = partial(_cut_short, episode) if durable else None
            self.recorder.begin(episode.instruction, so_far=so_far, relabel=False)

    def add(self, episode: EpisodeResult) -> None:
        if self.recorder is not None:
            self.recorder.commit(msgspec.to_builtins(episode))
            self.recorder.flush()
        self._file.add(episode)

    def flush(self) -> None:
        """Bring `results.summary` and `results.json` up to date, which in a long run may lag."""
        self._file.flush()

    def catch_up(self, stored: list[dict[str, Any]]) -> None:
        """List an episode that reached the dataset although Ctrl-C or a fault came before its `add` ended."""
        if missing := unlisted(self.results, stored):
            self.results.episodes += missing
            kept = [(each.seed, each.stop_reason, each.cause) for each in missing]
            faults = self.results.faults
            if faults and (faults[-1].seed, faults[-1].stop_reason, faults[-1].cause) in kept:
                faults.pop()
            self._file.rewrite()

    def drop(self, episode: EpisodeResult) -> None:
        if self.recorder is not None:
            self.recorder.discard()
        if episode.stop_reason is StopReason.REDO:
            self.results.redone.append(episode)
            self._file.rewrite()

    def add_fault(self, episode: EpisodeResult) -> None:
        self.results.faults.append(episode)
        self._file.rewrite()
        if episode.stop_reason is not StopReason.RECORDING_FAULT:
            self.drop(episode)


@contextmanager
def open_log(root: Path, setup: Setup, robot: RobotSpec, record: bool) -> Iterator[RunLog]:
    if not record:
        run_log = RunLog(root, setup, None)
        try:
            yield run_log
        finally:
            run_log.flush()
        return
    with Recorder(root / DATASET, robot, resume=True, realtime=setup.clock == "wall") as recorder:
        run_log = RunLog(root, setup, recorder)
        try:
            yield run_log
        finally:
            try:
                with run_log.storing:
                    recorder.close()
            finally:
                # A writer that died cannot say what it had saved, so the dataset is asked.
                if read_info(root / DATASET).total_episodes > len(run_log.results.episodes):
                    from policyloop.robot.data.reader import Dataset  # It is slow to import.

                    run_log.catch_up(stored_results(Dataset(root / DATASET)))
                run_log.flush()


def _cut_short(episode: EpisodeResult) -> dict[str, Any]:
    """What is stored if `episode` is never added. Its last ticks may be missing, so it has no outcome."""
    is_fault = episode.stop_reason is StopReason.RECORDING_FAULT
    reason = episode.stop_reason if is_fault else StopReason.INTERRUPTED
    return dict(
        msgspec.to_builtins(
            replace(episode, success=False, stop_reason=reason, terminated=False, truncated=True)
        )
    )


def stored_results(dataset: "Dataset") -> list[dict[str, Any]]:
    return [episode.result or {} for episode in dataset.episodes]


def unlisted(results: Results, stored: list[dict[str, Any]]) -> list[EpisodeResult]:
    """Those of a dataset's results that `results` does not list yet."""
    return msgspec.convert(stored[len(results.episodes) :], list[EpisodeResult])


def earlier_results(root: Path, setup: Setup) -> Results | None:
    """What `root` holds already, which must have come from the same policy."""
    if not (root / RESULTS).exists():
        return None
    earlier = read_results(root)
    _require_same_policy(earlier.setup, setup, root)
    return earlier


def _require_same_policy(before: Setup, now: Setup, root: Path) -> None:
    if (before.policy, before.fingerprint) != (now.policy, now.fingerprint):
        same = (
            f"the same policy, {name}" if (name := released_policy(before.fingerprint)) else "the same policy"
        )
        raise ConfigError(
            f"The run in {root} used the policy '{before.policy}' {before.fingerprint}, and this is "
            f"'{now.policy}' {now.fingerprint}. Use {same}, or choose another {argument('out')}."
        )


def flatten(node: Any, key: str = "") -> dict[str, Any]:
    """A configuration's values by dotted key."""
    if not isinstance(node, Mapping):
        return {key: current_name(node) if key.endswith("_target_") and isinstance(node, str) else node}
    prefix = f"{key}." if key else ""
    return {
        name: leaf
        for child, value in node.items()
        if key or child != "defaults"  # The group choices. The values that they gave are what counts.
        for name, leaf in flatten(value, f"{prefix}{child}").items()
    }


class StoredRun:
    """`root` is the folder, or its `results.json`. The run may still be in progress."""

    def __init__(self, root: Path) -> None:
        self.root = root.parent if root.name == RESULTS else root
        if not (self.root / RESULTS).is_file():
            inside = sorted(str(path.parent) for path in self.root.glob(f"*/{RESULTS}"))
            hint = f" Runs within it: {', '.join(inside[:8])}." if inside else ""
            raise ConfigError(f"There is no run at {self.root}: it has no {RESULTS}.{hint}")
        self.results = read_results(self.root)

    @cached_property
    def config(self) -> dict[str, Any]:
        """By dotted key."""
        return read_config(self.root) if (self.root / CONFIG).exists() else {}

    def differences(self, other: "StoredRun") -> dict[str, tuple[Any, Any]]:
        """The dotted keys that the two runs set differently."""
        ours, theirs = self.config, other.config
        return {
            key: (ours.get(key), theirs.get(key)) for key in ours | theirs if ours.get(key) != theirs.get(key)
        }
