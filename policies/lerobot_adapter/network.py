"""Building LeRobot's config and network from a checkpoint, with every weight accounted for."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies import get_policy_class
from lerobot.utils.import_utils import register_third_party_plugins

from policyloop.policies.lerobot_adapter.checkpoint import ADAPTER_WEIGHTS, CONFIG, WEIGHTS, Checkpoint
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.files import write_json

_SERVING = {
    # The checkpoint replaces these backbones' weights, which would be downloaded and perhaps unpickled.
    "pretrained_backbone_weights": None,
    "load_vlm_weights": False,
    "compile_model": False,  # Compiling again for each length of committed actions would stall the arm.
    "rtc_config": None,
    "load_action_modules": True,  # Without it, Cosmos 3 leaves its action layers random.
    "per_episode_seed": False,  # With it, MolmoAct2's noise depends on how many requests came before.
    # These only speed up training, with kernels that are code from the Hub.
    "use_flashrt_adarms": False,
    "use_manual_attention": False,
}


def decode_config(checkpoint: Checkpoint, device: str, trusted: bool) -> Any:
    kind = checkpoint.config["type"]
    if kind not in PreTrainedConfig.get_known_choices():
        register_third_party_plugins()  # These are packages that the user installed.
    if kind not in (kinds := PreTrainedConfig.get_known_choices()):
        raise unknown_name(f"policy type in {checkpoint.folder / CONFIG}, for this LeRobot,", kind, kinds)
    known = kinds[kind].__dataclass_fields__
    stored = checkpoint.config | {key: value for key, value in _SERVING.items() if key in known}
    stored.pop("trust_remote_code", None)
    with TemporaryDirectory() as folder:
        write_json(Path(folder) / CONFIG, stored | {"device": device})
        config = PreTrainedConfig.from_pretrained(folder)
    config.pretrained_path = checkpoint.folder
    config.trust_remote_code = trusted
    return config


def load_network(checkpoint: Checkpoint, config: Any) -> Any:
    kind, weights = get_policy_class(config.type), checkpoint.base / WEIGHTS
    if hasattr(kind, "_fix_pytorch_state_dict_keys") and weights.exists():
        network = kind(config)
        _load_openpi_weights(network, weights)
    elif checkpoint.config.get("load_vlm_weights") and weights.exists():
        network = kind(config)
        _match_precision(network, weights)
        safetensors.torch.load_model(network, weights, strict=True)
    elif hasattr(kind, "_fix_pytorch_state_dict_keys") and not _loads_natively(kind):
        raise ConfigError(f"LeRobot reads a {config.type} policy only from one {WEIGHTS}, not from shards.")
    else:
        # By default LeRobot only warns of a missing weight, and leaves it random.
        network = kind.from_pretrained(checkpoint.base, config=config, strict=True)
    if checkpoint.base != checkpoint.folder:
        _add_adapter(network, checkpoint.folder)
    return network.to(config.device).eval().requires_grad_(False)


def _loads_natively(kind: Any) -> bool:
    return bool(getattr(kind, "use_native_pretrained_loader", False))


def _load_openpi_weights(network: Any, file: Path) -> None:
    """The `from_pretrained` of π0 and its kin catches every error, and returns a random network."""
    if _loads_natively(network):
        network._load_as_safetensor(network, str(file), "cpu", strict=True)
        return
    tensors = safetensors.torch.load_file(file)
    if hasattr(network, "_convert_openpi_state_dict"):
        tensors = network._convert_openpi_state_dict(tensors)
    else:
        tensors = network._fix_pytorch_state_dict_keys(tensors, network.config)
    network.load_state_dict({f"model.{key.removeprefix('model.')}": each for key, each in tensors.items()})


def _match_precision(network: Any, file: Path) -> None:
    """SmolVLA is built in another precision when its backbone is downloaded, and was trained in that one."""
    tensors = safetensors.torch.load_file(file)
    for name, parameter in network.named_parameters(remove_duplicate=False):
        if name in tensors:
            parameter.data = parameter.data.to(tensors[name].dtype)


def _add_adapter(network: Any, folder: Path) -> None:
    """PEFT puts its layers into the network in place. They are not merged, which would round them."""
    if find_spec("peft") is None:
        raise ConfigError(f"{folder} is a PEFT adapter. Install lerobot[peft] in LeRobot's environment.")
    peft = import_module("peft")
    adapted = peft.PeftModel.from_pretrained(network, str(folder), torch_device="cpu")
    needed = set(peft.get_peft_model_state_dict(adapted, save_embedding_layers=False))
    if missing := sorted(needed - set(safetensors.torch.load_file(folder / ADAPTER_WEIGHTS))):
        raise ConfigError(f"{folder / ADAPTER_WEIGHTS} lacks {len(missing)} weights, such as {missing[0]}.")
