"""A LeRobot network, built from its checkpoint alone, between its own processors."""

import sys
import threading
from collections.abc import Mapping
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import safetensors.torch
import torch
from lerobot.configs import PreTrainedConfig, RTCAttentionSchedule
from lerobot.policies import get_policy_class, make_pre_post_processors
from lerobot.policies.rtc import RTCConfig
from lerobot.policies.utils import prepare_observation_for_inference

from policyloop.policies.lerobot_adapter.checkpoint import WEIGHTS
from policyloop.policies.lerobot_adapter.features import ImageInput, Processors
from policyloop.robot.data.columns import ACTION, STATE
from policyloop.robot.errors import PolicyFault
from policyloop.robot.policy import Frame, Request
from policyloop.robot.spec import Array

_ONE_AT_A_TIME = threading.Lock()
"""LeRobot draws its noise from PyTorch's global generator."""

_SERVING = {
    # The checkpoint replaces these backbones' weights, which would be downloaded and perhaps unpickled.
    "pretrained_backbone_weights": None,
    "load_vlm_weights": False,
    "compile_model": False,  # Compiling again for each length of committed actions would stall the arm.
    "rtc_config": None,
}


class Model:
    def __init__(self, folder: Path, config: Any, stored: dict[str, Any], processors: Processors) -> None:
        self._config, self._device = config, torch.device(config.device)
        with redirect_stdout(sys.stderr), TemporaryDirectory() as checked:
            self._network = load_network(folder, config, stored)
            processors.save(Path(checked), config.device)
            self._before, self._after = make_pre_post_processors(config, checked)
        self._stacks_history = config.type == "diffusion"
        self.history = tuple(config.observation_delta_indices) if self._stacks_history else (0,)
        self.chunk_rows: int = config.n_action_steps if self._stacks_history else config.chunk_size
        # With `adapt_to_pi_aloha` the network converts its actions once more, after the guidance.
        guidable = self._network.supports_rtc() and not getattr(config, "adapt_to_pi_aloha", False)
        self.methods = ("rtc",) if guidable else ()

    def infer(self, request: Request, views: Mapping[str, ImageInput]) -> Array:
        frames = [self._observation(frame, views, request.instruction) for frame in request.history]
        batch = frames[-1]
        if self._stacks_history:
            for key in (STATE, *(view.key for view in views.values())):
                batch[key] = torch.stack([frame[key] for frame in frames], dim=1)
        committed = request.committed if request.method == "rtc" else None
        if committed is not None and len(committed):
            # The preprocessor then treats them as it did the training targets: relative, and normalised.
            batch[ACTION] = torch.tensor(committed[None, : self.chunk_rows], dtype=torch.float32)
        with _ONE_AT_A_TIME, torch.no_grad():
            for part in (self._network, self._before, self._after):
                part.reset()
            batch = self._before(batch)
            guidance = self._guidance(request, batch.pop(ACTION, None))
            torch.manual_seed(int(request.rng().integers(2**63)))
            chunk: Array = (
                self._after(self._network.predict_action_chunk(batch, **guidance))[0].float().numpy()
            )
        return chunk

    def _observation(self, frame: Frame, views: Mapping[str, ImageInput], task: str) -> Any:
        arrays = {view.key: np.array(frame.images[name]) for name, view in views.items()}
        arrays[STATE] = np.array(frame.state, np.float32)
        return prepare_observation_for_inference(arrays, self._device, task)

    def _guidance(self, request: Request, committed: torch.Tensor | None) -> dict[str, Any]:
        """Set up real-time chunking (arXiv 2506.07339) for this request, and give its arguments."""
        if committed is None:
            return {}
        if request.options["jacobian"] != "identity":
            raise PolicyFault("LeRobot's guidance has only strategy.jacobian=identity.")
        length = committed.shape[1]
        self._config.rtc_config = RTCConfig(
            prefix_attention_schedule=RTCAttentionSchedule[str(request.options["mask"]).upper()],
            max_guidance_weight=float(request.options["max_weight"]),
            execution_horizon=length,  # Later actions get no weight, so LeRobot's padding has no effect.
        )
        self._network.init_rtc_processor()
        return {
            "prev_chunk_left_over": committed,
            "inference_delay": request.delay,
            "execution_horizon": length,
        }


def decode_config(stored: dict[str, Any], device: str) -> Any:
    known = PreTrainedConfig.get_choice_class(stored["type"]).__dataclass_fields__
    changes = {key: value for key, value in _SERVING.items() if key in known}
    return import_module("draccus").decode(PreTrainedConfig, stored | changes | {"device": device})


def load_network(folder: Path, config: Any, stored: dict[str, Any]) -> Any:
    """LeRobot's `from_pretrained` only warns when weights do not load, and leaves them random."""
    network = get_policy_class(config.type)(config)
    if stored.get("load_vlm_weights"):
        _match_precision(network, folder / WEIGHTS)
    if config.type in ("pi0", "pi05"):
        tensors = network._fix_pytorch_state_dict_keys(safetensors.torch.load_file(folder / WEIGHTS), config)
        network.load_state_dict(
            {f"model.{key.removeprefix('model.')}": each for key, each in tensors.items()}
        )
    else:
        safetensors.torch.load_model(network, folder / WEIGHTS, strict=True)
    return network.to(config.device).eval().requires_grad_(False)


def _match_precision(network: Any, file: Path) -> None:
    """SmolVLA is built in another precision when its backbone is downloaded, and was trained in that one."""
    tensors = safetensors.torch.load_file(file)
    for name, parameter in network.named_parameters(remove_duplicate=False):
        if name in tensors:
            parameter.data = parameter.data.to(tensors[name].dtype)
