"""Building LeRobot's network from a checkpoint alone, with every weight accounted for."""

from importlib import import_module
from pathlib import Path
from typing import Any

import safetensors.torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies import get_policy_class

from policyloop.policies.lerobot_adapter.checkpoint import WEIGHTS

_SERVING = {
    # The checkpoint replaces these backbones' weights, which would be downloaded and perhaps unpickled.
    "pretrained_backbone_weights": None,
    "load_vlm_weights": False,
    "compile_model": False,  # Compiling again for each length of committed rows would stall the arm.
    "rtc_config": None,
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
