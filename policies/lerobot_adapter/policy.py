"""A LeRobot checkpoint as a `Policy`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from policyloop.policies.instruction import warn_without_instruction
from policyloop.policies.lerobot_adapter import checkpoint
from policyloop.robot.errors import ConfigError, for_caller, setting
from policyloop.robot.policy import AdaptivePolicy, Request
from policyloop.robot.spec import Array, PolicySpec, RobotSpec, require_positive


class LeRobotPolicy(AdaptivePolicy):
    """The options are those of `configs/policy/lerobot.yaml`."""

    def __init__(
        self,
        path: str,
        device: str = "cpu",
        rate_hz: float | None = None,
        cameras: Sequence[str] | None = None,
        python: str | None = None,
    ) -> None:
        if rate_hz is not None:
            require_positive(setting("policy.rate_hz"), rate_hz)
        _require_lerobot(python)
        folder = checkpoint.locate(path)
        stored = checkpoint.read_config(folder)
        with _loading(folder):
            # These take many seconds to import, and need LeRobot's environment.
            from lerobot.utils.constants import HF_LEROBOT_HOME

            from policyloop.policies.devices import pick_device
            from policyloop.policies.lerobot_adapter.features import Features, Processors
            from policyloop.policies.lerobot_adapter.model import Model, decode_config

            _never_offer_remote_code()
            processors = Processors(folder)
            config = decode_config(stored, str(pick_device(device)))
            self._features = Features.of(config, processors, cameras)
            self._model = Model(folder, config, stored, processors)
            self._fingerprint = checkpoint.fingerprint(folder)
        self._trained_on = checkpoint.trained_on(folder, HF_LEROBOT_HOME)
        self._rate_hz = rate_hz
        self.name = self._features.name

    def declare(self, robot: RobotSpec) -> PolicySpec:
        return self._features.spec(
            robot,
            self._trained_on,
            self._rate_hz,
            chunk_rows=self._model.chunk_rows,
            history=self._model.history,
            methods=self._model.methods,
            fingerprint=self._fingerprint,
        )

    def plan(self, request: Request) -> Array:
        if self._features.is_vla:
            warn_without_instruction(request, f"The policy '{self.name}'")
        return self._model.infer(request, self._features.views)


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


def _never_offer_remote_code() -> None:
    """A tokenizer or backbone that the checkpoint names may bring code, which transformers offers to run.

    A backbone's config may also name a kernel on the Hub, which transformers imports without asking.
    """
    if find_spec("transformers") is not None:
        vars(import_module("transformers.dynamic_module_utils"))["TIME_OUT_REMOTE_CODE"] = 0
        kernels = vars(import_module("transformers.integrations.hub_kernels"))
        kernels["get_kernel"] = kernels["load_and_register_attn_kernel"] = _refuse_kernel


def _refuse_kernel(name: str, *_: object, **__: object) -> NoReturn:
    raise ConfigError(
        f"The checkpoint's backbone asks for the kernel '{name}', which is code from the Hugging Face Hub. "
        f"If you trust it, load the checkpoint yourself {checkpoint.own_policy()}."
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
