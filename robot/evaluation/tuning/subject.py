"""What is being tuned, given as a configuration or as a Python caller's objects, and its candidates' runs."""

from abc import ABC, abstractmethod
from copy import deepcopy
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from omegaconf import DictConfig, OmegaConf, open_dict

from policyloop.robot.config.compose import amended, choices_of, is_given, to_plain, to_yaml
from policyloop.robot.config.overrides import escape
from policyloop.robot.config.userfile import target_of
from policyloop.robot.control.latency import MEASURED
from policyloop.robot.control.monitors.latent import LatentMonitor
from policyloop.robot.control.strategies import Auto
from policyloop.robot.evaluation.python_run import PythonRun
from policyloop.robot.evaluation.runs import ConfiguredRun, Run, RunKeys
from policyloop.robot.evaluation.tuning.candidates import Candidate

_AUTO = "policyloop.robot.control.strategies.Auto"
_FLOW = "policyloop.policies.flow.policy.FlowPolicy"
_LATENT = "policyloop.policies.shipped.latent_monitor"
_OF_ONE_RUN = (*RunKeys.__struct_fields__, "out", "ray", "tune", "trial")
"""They stay out of the files that it writes. `confirm=false` must not follow those to an arm."""
_TRIAL_PAIRS = 20


class Subject(ABC):
    """`run` has the settings as given, the whole budget, and the folder that holds all the others."""

    run: Run
    horizon: int | None
    keeps_strategy: bool
    """Whether the user named one, which then stays."""
    has_monitor: bool
    """Whether the user gave a monitor that only replans. One that can stop the arm is never left out."""
    may_find_monitor: bool = False
    """Whether the policy may have come with one."""
    kept_strategy: object = None
    """A Python caller's own."""

    @abstractmethod
    def run_of(self, candidate: Candidate, out: Path, seed: int, episodes: int) -> Run:
        """It carries on whatever `out` holds."""

    def settings_file(self, candidate: Candidate) -> str:
        """What `eval` and `run` take as `--config`. Of objects, it has only what was chosen."""
        if self.keeps_strategy:
            return to_yaml({"horizon": candidate.horizon}, {})
        choices = {"strategy": candidate.strategy}
        node = {"_target_": f"{Auto.__module__.rpartition('.')[0]}.{type(candidate.build()).__name__}"}
        return to_yaml({"strategy": node | candidate.join, "horizon": candidate.horizon}, choices)

    def trial_file(self, proposed: Candidate) -> str | None:
        """A configuration for `eval` that sets `proposed` against the settings as given."""
        return None


class ConfiguredSubject(Subject):
    run: ConfiguredRun

    def __init__(self, config: DictConfig, out: Path) -> None:
        self.run, plain = ConfiguredRun(config, out), to_plain(config)
        monitor = plain["monitor"]
        self.horizon, strategy = plain["horizon"], plain["strategy"]
        self.keeps_strategy = target_of(strategy) != _AUTO or strategy.get("smooth") is True
        self.has_monitor = target_of(monitor) == _LATENT and monitor.get("verdict") in (None, "replan")
        self.may_find_monitor = target_of(plain["policy"]) == _FLOW and not is_given(config, "monitor")

    def run_of(self, candidate: Candidate, out: Path, seed: int, episodes: int) -> Run:
        config = self._config_of(candidate)
        config.seed, config.episodes, config.resume, config.out = seed, episodes, True, escape(str(out))
        return ConfiguredRun(config, out, values=candidate.values)

    def settings_file(self, candidate: Candidate) -> str:
        return self._file(self._config_of(candidate))

    def trial_file(self, proposed: Candidate) -> str:
        keys = " ".join(f"{key}={text}" for key, text in self._changes(proposed).items())
        return self._file(self.run.config, episodes=_TRIAL_PAIRS, trial={"b": keys})

    def _changes(self, candidate: Candidate) -> dict[str, str]:
        changes = {"horizon": str(candidate.horizon)} if self.keeps_strategy else candidate.values
        changes.pop("monitor", None)
        if candidate.monitor != self.has_monitor:
            changes["monitor"] = "latent" if candidate.monitor else "none"
        return changes

    def _config_of(self, candidate: Candidate) -> DictConfig:
        given, changes = self.run.config, self._changes(candidate)
        config = amended(given, [f"{key}={text}" for key, text in changes.items()])
        # A caller or a resume may have changed the configuration since it was composed.
        unresolved: Any = OmegaConf.to_container(given)
        with open_dict(config := deepcopy(config)):
            config.update({key: value for key, value in unresolved.items() if key not in changes})
            config.pop("tune", None)
        return config

    def _file(self, config: DictConfig, **more: Any) -> str:
        values = {key: value for key, value in to_plain(config).items() if key not in _OF_ONE_RUN}
        if values["clock"] is None:  # Then `run` takes the wall clock, and `eval` one that suits the backend.
            del values["clock"]
        if self.run.measures_latency:  # A number would also be injected on an arm.
            values["latency_ms"] = MEASURED
        return to_yaml(values | more, choices_of(config))


class PythonSubject(Subject):
    run: PythonRun

    def __init__(self, run: PythonRun) -> None:
        self.run, strategy, monitor = run, run.parts["strategy"], run.parts["monitor"]
        self.horizon = run.parts["horizon"]
        self.keeps_strategy = bool(strategy.smooth) if isinstance(strategy, Auto) else strategy != "auto"
        self.kept_strategy = strategy if self.keeps_strategy else None
        self.has_monitor = isinstance(monitor, str | Path) or (
            isinstance(monitor, LatentMonitor) and monitor.verdict in (None, "replan")
        )

    def run_of(self, candidate: Candidate, out: Path, seed: int, episodes: int) -> Run:
        parts = self.run.parts | {"horizon": candidate.horizon}
        parts |= {} if self.keeps_strategy else {"strategy": candidate.build()}
        parts |= {"monitor": None} if self.has_monitor and not candidate.monitor else {}
        run = PythonRun(parts, out, replace(self.run.keys, seed=seed, episodes=episodes, resume=True), ())
        run.values = candidate.values
        return run
