"""A tiny, untrained checkpoint of each LeRobot policy type that can be built without a download."""

from importlib import import_module
from types import SimpleNamespace

from tests.interop import tiny_lerobot as tiny  # First, since it takes the Hub's library offline.

# isort: split
import numpy as np
import tokenizers
import torch
import transformers
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies import get_policy_class, make_policy_config, make_pre_post_processors

from policyloop.robot.spec import Camera, Channel, RobotSpec
from tests.interop.tiny_large_policies import LARGE
from tests.interop.tiny_parts import CHUNK, SIZE, save_qwen, tokenizer_with

SIDE = 64
JOINTS = tuple(Channel(f"joint_{index}", "rad") for index in range(4))
ROBOT = RobotSpec(name="arm", rate_hz=30, state=JOINTS, action=JOINTS, cameras=(Camera("top", SIDE, SIDE),))
INPUTS = {"observation.state": ("STATE", (4,)), "observation.images.top": ("VISUAL", (3, SIDE, SIDE))}


def save(kind, folder, monkeypatch, inputs=INPUTS, **changes):
    """What the type would download is made beside the checkpoint, whose folder is returned."""
    torch.manual_seed(0)
    # TD-MPC reads its one camera under this name alone.
    renames = {key: "observation.image" for key in inputs if kind == "tdmpc" and "images" in key}
    inputs = {renames.get(key, key): feature for key, feature in inputs.items()}
    config = make_policy_config(
        kind,
        device="cpu",
        input_features={key: PolicyFeature(FeatureType[of], shape) for key, (of, shape) in inputs.items()},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (4,))},
        **SETTINGS[kind](folder, monkeypatch) | changes,
    )
    network = get_policy_class(kind)(config, **({"checkpoint_dir": folder} if kind == "g05" else {}))
    with torch.no_grad():  # Layers that start at zero would hide the inputs from the actions.
        for parameter in network.parameters():
            if parameter.is_floating_point() and not parameter.any():
                parameter.normal_(std=0.1)
    network.save_pretrained(folder / kind)
    statistics = {key: _statistics(*feature) for key, feature in (inputs | {"action": ("", (4,))}).items()}
    dataset = {"dataset_meta": SimpleNamespace(fps=ROBOT.rate_hz)} if kind == "lawam" else {}
    before, after = make_pre_post_processors(config, dataset_stats=statistics, **dataset)
    next(step for step in before.steps if hasattr(step, "rename_map")).rename_map = renames
    before.save_pretrained(folder / kind)
    after.save_pretrained(folder / kind)
    return folder / kind


def _statistics(kind, shape):
    shape = (shape[0], 1, 1) if kind == "VISUAL" else shape
    values = {"mean": 0.4, "std": 0.7, "min": -1.5, "max": 2.0, "q01": -1.2, "q99": 1.8}
    return {name: torch.full(shape, value) for name, value in values.items()}


def _act(*_):
    return {key: value for key, value in tiny.ACT.items() if key != "type"} | {
        "pretrained_backbone_weights": None
    }


def _diffusion(*_):
    settings = {key: value for key, value in tiny.DIFFUSION.items() if key != "type"}
    return settings | {"pretrained_backbone_weights": None, "down_dims": (16, 32)}


def _vqbet(*_):
    widths = (
        "vqvae_embedding_dim",
        "vqvae_enc_hidden_dim",
        "gpt_input_dim",
        "gpt_output_dim",
        "gpt_hidden_dim",
    )
    settings = {"pretrained_backbone_weights": None, "crop_shape": None, "n_obs_steps": 3, "gpt_n_layer": 1}
    return dict.fromkeys(widths, 16) | settings


def _tdmpc(*_):
    widths = ("image_encoder_hidden_dim", "state_encoder_hidden_dim", "latent_dim", "mlp_dim")
    return dict.fromkeys(widths, 8) | {"n_gaussian_samples": 16, "n_pi_samples": 4, "n_elites": 4}


def _smolvla(folder, _):
    return CHUNK | {
        "vlm_model_name": tiny.save_backbone(folder / "backbone"),
        "resize_imgs_with_padding": (32, 32),
    }


def _pi(kind):
    def settings(folder, monkeypatch):
        tiny.shrink_pi(monkeypatch, import_module(f"lerobot.policies.{kind}.modeling_{kind}"), folder)
        return CHUNK | {"image_resolution": (28, 28), "tokenizer_max_length": 32}

    return settings


def _multi_task_dit(folder, _):
    config = transformers.CLIPConfig(
        text_config=SIZE | {"vocab_size": 16, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0},
        vision_config=SIZE | {"image_size": SIDE, "patch_size": 16},
    )
    transformers.CLIPModel(config).save_pretrained(folder / "clip")
    tiny.make_tokenizer().save_pretrained(folder / "clip")
    encoders = dict.fromkeys(("vision_encoder_name", "text_encoder_name"), str(folder / "clip"))
    sizes = {"hidden_dim": 32, "num_layers": 1, "num_heads": 2, "timestep_embed_dim": 16, "horizon": 8}
    return encoders | sizes | {"n_action_steps": 6, "num_inference_steps": 3, "image_crop_shape": None}


def _xvla(folder, _):
    tiny.make_tokenizer().save_pretrained(folder / "words")
    vision = {"depths": [1] * 4, "embed_dim": [8] * 4, "num_heads": [1] * 4, "num_groups": [1] * 4}
    text = {"vocab_size": 16, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
    text |= {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    return CHUNK | {
        "florence_config": {"vision_config": vision | {"projection_dim": 16}, "text_config": text},
        "tokenizer_name": str(folder / "words"),
        "action_mode": "auto",
        "hidden_size": 16,
        "depth": 1,
        "num_heads": 2,
    }


_FAST = """
from transformers import ProcessorMixin

class Letters:
    def decode(self, tokens):
        return "".join(chr(token % 32) for token in tokens)

class Fast(ProcessorMixin):
    min_token, scale, bpe_tokenizer = -16, 10, Letters()

    def __init__(self):
        pass

    @classmethod
    def from_pretrained(cls, *_, **__):
        return cls()

    def save_pretrained(self, folder):
        import shutil
        shutil.copytree(HOME, folder)
"""


def _pi0_fast(folder, monkeypatch):
    """The FAST tokenizer is code on the Hub. This one is code too, and makes a number of each token."""
    settings = _pi("pi0_fast")(folder, monkeypatch) | {"image_resolution": (224, 224)}
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder / "modules"))
    words = {word: index for index, word in enumerate(["<pad>", "<unk>", "<bos>", "<eos>", "Action", ":"])}
    words |= {f"w{index}": index for index in range(len(words), 257_152)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<unk>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    marks = {f"{mark}_token": f"<{mark}>" for mark in ("pad", "unk", "bos", "eos")}
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **marks).save_pretrained(folder / "words")
    (folder / "fast").mkdir()
    (folder / "fast/fast.py").write_text(f"HOME = {str(folder / 'fast')!r}\n{_FAST}")
    (folder / "fast/processor_config.json").write_text('{"auto_map": {"AutoProcessor": "fast.Fast"}}')
    settings |= {"text_tokenizer_name": str(folder / "words"), "action_tokenizer_name": str(folder / "fast")}
    settings |= {"max_decoding_steps": 8, "validate_action_token_prefix": False, "temperature": 1.0}
    return settings | ({} if tiny.IS_0_6 else {"trust_remote_code": True})


def _evo1(folder, _):
    tokenizer = tokenizer_with("<IMG_CONTEXT>", "<img>", "</img>")
    config = transformers.InternVLConfig(
        text_config=SIZE | {"model_type": "qwen2", "vocab_size": 16, "num_key_value_heads": 2},
        vision_config=SIZE | {"image_size": [32, 32], "patch_size": [8, 8]},
        image_token_id=tokenizer.convert_tokens_to_ids("<IMG_CONTEXT>"),
        image_seq_length=4,
    )
    transformers.InternVLModel(config).save_pretrained(folder / "backbone")
    tokenizer.save_pretrained(folder / "backbone")
    sizes = {"embed_dim": 32, "hidden_dim": 16, "state_hidden_dim": 16, "num_heads": 2, "num_layers": 1}
    sizes |= {"image_resolution": (32, 32), "max_text_length": 64, "num_inference_timesteps": 3}
    return CHUNK | sizes | {"vlm_model_name": str(folder / "backbone"), "use_amp": False}


def _eo1(folder, _):
    return CHUNK | {"vlm_base": save_qwen(folder / "backbone", "Qwen2_5_VL"), "num_denoise_steps": 3}


def _vla_jepa(folder, _):
    sizes = {"action_hidden_size": 16, "action_num_layers": 2, "action_num_heads": 2}
    sizes |= {"action_attention_head_dim": 8, "action_dim": 4, "state_dim": 4, "enable_world_model": False}
    return CHUNK | sizes | {"qwen_model_name": save_qwen(folder / "backbone", "Qwen3VL")}


def _groot(folder, monkeypatch):
    """LeRobot fixes the name of GR00T's processor in code, so a folder of that name stands in."""
    module = import_module("lerobot.policies.groot.groot_n1_7")
    monkeypatch.chdir(folder)
    save_qwen("nvidia/Cosmos-Reason2-2B", "Qwen3VL")
    heads = {"num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 16}
    config = module.GR00TN17Config(
        model_name=save_qwen(folder / "Qwen3-VL", "Qwen3VL"),
        backbone_embedding_dim=32,
        hidden_size=32,
        input_embedding_dim=32,
        diffusion_model_cfg=module.GR00T_N1_7_DEFAULTS["diffusion_model_cfg"] | heads | {"output_dim": 32},
        vl_self_attention_cfg=module.GR00T_N1_7_DEFAULTS["vl_self_attention_cfg"] | heads,
    )
    module.GR00TN17(config).save_pretrained(folder / "base")
    return {"base_model_path": str(folder / "base"), "use_bf16": False}


SETTINGS = {
    "act": _act,
    "diffusion": _diffusion,
    "vqbet": _vqbet,
    "tdmpc": _tdmpc,
    "smolvla": _smolvla,
    "pi0": _pi("pi0"),
    "pi05": _pi("pi05"),
    "pi0_fast": _pi0_fast,
    "multi_task_dit": _multi_task_dit,
    "xvla": _xvla,
    "groot": _groot,
    "evo1": _evo1,
    "eo1": _eo1,
    "vla_jepa": _vla_jepa,
} | LARGE


def observations(count):
    """A state and a picture for each tick, all different."""
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, (count, 4)).astype(np.float32)
    tints = rng.uniform(0, 1, (count, 1, 1, 3))
    return states, (rng.uniform(0, 255, (count, SIDE, SIDE, 3)) * tints).astype(np.uint8)
