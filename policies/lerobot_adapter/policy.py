"""A LeRobot checkpoint as a `Policy`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from policyloop.policies.instruction import warn_without_instruction
from policyloop.policies.lerobot_adapter import checkpoint
from policyloop.policies.lerobot_adapter.features import Features
from policyloop.policies.lerobot_adapter.processors import Processors
from policyloop.policies.lerobot_adapter.trust import remote_code
from policyloop.robot.errors import ConfigError, for_caller, setting
from policyloop.robot.policy import AdaptivePolicy, Prediction, Request
from policyloop.robot.spec import PolicySpec, RobotSpec, require_positive


class LeRobotPolicy(AdaptivePolicy):
    """The options are those of `configs/policy/lerobot.yaml`."""

    def __init__(
        self,
        path: str,
        device: str = "cpu",
        rate_hz: float | None = None,
        cameras: Sequence[str] | None = None,
        python: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        if not isinstance(trust_remote_code, bool):  # The text "false" must not count as consent.
            raise ConfigError(f"{setting('policy.trust_remote_code')} must be true or false.")
        if rate_hz is not None:
            require_positive(setting("policy.rate_hz"), rate_hz)
        _require_lerobot(python)
        folder = checkpoint.locate(path)
        stored = checkpoint.Checkpoint.open(folder, trust_remote_code)
        processors = Processors(folder, trust_remote_code)
        with _loading(folder):
            # These take many seconds to import, and need LeRobot's environment.
            from lerobot.utils.constants import HF_LEROBOT_HOME

            from policyloop.policies.devices import pick_device
            from policyloop.policies.lerobot_adapter.model import ONE_AT_A_TIME, Model
            from policyloop.policies.lerobot_adapter.network import decode_config

            with ONE_AT_A_TIME, remote_code(trust_remote_code):
                config = decode_config(stored, str(pick_device(device)), trust_remote_code)
                self._features = Features.of(stored, config, processors, cameras)
                self._model = Model(stored, config, processors, self._features, trust_remote_code)
            self._fingerprint = stored.fingerprint(processors.artifacts)
        self._trained_on = checkpoint.trained_on(folder, HF_LEROBOT_HOME)
        self._rate_hz = rate_hz
        self.name = self._features.name

    def declare(self, robot: RobotSpec) -> PolicySpec:
        return self._features.spec(
            robot,
            self._trained_on,
            self._rate_hz,
            chunk_rows=self._model.chunk_rows,
            rows_vary=self._model.rows_vary,
            history=self._model.history,
            methods=self._model.methods,
            fingerprint=self._fingerprint,
        )

    def plan(self, request: Request) -> Prediction:
        if self._features.reads_instruction:
            warn_without_instruction(request, f"The policy '{self.name}'")
        return self._model.infer(request, getattr(self, "spec", None))


def _require_lerobot(python: str | None) -> None:
    if python is not None:  # The commands that start a policy's process take this key out.
        raise ConfigError(
            f"{setting('policy.python')} is for a policy in a process of its own, as run and eval start it. "
            "Leave it out, and run the `policyloop serve` of LeRobot's environment."
        )
    if find_spec("lerobot") is None:
        first = for_caller("run your program there", "add policy.python=THAT_ENVIRONMENT/bin/python")
        connect = for_caller("give its address as the policy", "use policy=remote")
        raise ConfigError(
            f"This policy needs LeRobot, and {sys.executable} has none. Install policyloop in LeRobot's "
            f"environment. Then {first}, or run `policyloop serve policy=lerobot` there and {connect} here."
        )


@contextmanager
def _loading(folder: Path) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:  # LeRobot and the libraries under it raise exceptions of any class.
        cause = " ".join(str(error).split())[:600] or repr(error)
        raise ConfigError(f"LeRobot could not load {folder}: {cause}") from error
