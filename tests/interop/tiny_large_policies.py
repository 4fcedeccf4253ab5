"""Settings that shrink LeRobot's video models and its larger VLAs, and stand-ins for what they download."""

import json
from importlib import import_module

from tests.interop import tiny_lerobot as tiny  # First, since it takes the Hub's library offline.

# isort: split
import diffusers
import safetensors.torch
import tokenizers
import torch
import transformers

from tests.interop.tiny_parts import CHUNK, QWEN_CHAT, SIZE, save_qwen, tokenizer_with

_CAMERA = "observation.images.top"
_EXACT = {"dtype": torch.float32}
_ROPE = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 1e4}
_TEXT = SIZE | {"vocab_size": 64, "num_key_value_heads": 2, "head_dim": 16}
_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
_UMT5 = {"vocab_size": 16, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
_WAN_VAE = {"base_dim": 4, "decoder_base_dim": 4, "z_dim": 48, "num_res_blocks": 1, "is_residual": True}
_WAN_VAE |= {"in_channels": 12, "out_channels": 12, "patch_size": 2, "scale_factor_spatial": 16}
_WAN_VAE |= {"latents_mean": [0.0] * 48, "latents_std": [0.1] * 48}


def _lerobots(module):
    return import_module(f"lerobot.policies.{module}")


def _chat_tokenizer(*special, **named):
    tokenizer = tokenizer_with(*special)
    tokenizer.add_special_tokens({"bos_token": "<bos>", "eos_token": "<eos>"})
    tokenizer.add_tokens(list(named.values()), special_tokens=True)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer,
        chat_template=QWEN_CHAT,
        extra_special_tokens=named,
        **{f"{mark}_token": f"<{mark}>" for mark in ("pad", "unk", "bos", "eos")},
    )


def _saved(part, folder):
    part.save_pretrained(folder)
    return str(folder)


def _cosmos3(folder, backbone):
    return {
        "mot_backbone": backbone,
        "tokenizer_name": _saved(_chat_tokenizer("<|vision_start|>"), folder / "words"),
        "vae": _lerobots("cosmos3.configuration_cosmos3").Wan2pt2VAEConfig(**_WAN_VAE),
        "chunk_size": 8,
        "n_action_steps": 8,
        "num_inference_steps": 3,
        "use_state": True,
        "fps": 30.0,
    }


def _cosmos3_nano(folder, _):
    backbone = _lerobots("cosmos3.configuration_cosmos3").Qwen3VLMoTConfig(
        text_config=_TEXT | {"rope_parameters": dict(_ROPE)},
        vision_config=_VISION | {"deepstack_visual_indexes": [0]},
    )
    return _cosmos3(folder, backbone)


def _cosmos3_edge(folder, _):
    backbone = _lerobots("cosmos3.configuration_cosmos3").Nemotron3DenseVLMoTConfig(
        text_config=_TEXT | {"rope_parameters": dict(_ROPE)},
        vision_config=dict(SIZE),
        projector_config={"input_hidden_size": 32, "merger_intermediate_size": 32, "out_hidden_size": 32},
    )
    return _cosmos3(folder, backbone)


def _dm05(folder, _):
    tokenizer = _chat_tokenizer(boi_token="<boi>", eoi_token="<eoi>", image_token="<image>")
    processor = transformers.Gemma3Processor(
        transformers.Gemma3ImageProcessor(size={"height": 32, "width": 32}),
        tokenizer,
        chat_template=QWEN_CHAT.replace("<|vision_start|><image><|vision_end|>", "<boi>"),
        image_seq_length=4,
    )
    text = _TEXT | {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
    backbone = transformers.Gemma3Config(
        text_config=text,
        vision_config=SIZE | {"image_size": 32, "patch_size": 8},
        mm_tokens_per_image=4,
        image_token_index=tokenizer.image_token_id,
    )
    core = {"model_type": "dexbotic_dm05", "vlm_config": backbone.to_dict()}
    core["action_config"] = transformers.Gemma3TextConfig(**text).to_dict()
    settings = {"core_config": core, "processor_name_or_path": _saved(processor, folder / "processor")}
    return CHUNK | _EXACT | settings | {"diffusion_steps": 3}


def _fastwam(folder, monkeypatch):
    """LeRobot fixes the name of FastWAM's autoencoder in code, so a folder of that name stands in."""
    monkeypatch.chdir(folder)
    wan = folder / "Wan-AI/Wan2.2-TI2V-5B-Diffusers"
    diffusers.AutoencoderKLWan(**_WAN_VAE).save_pretrained(wan / "vae")
    transformers.UMT5EncoderModel(transformers.UMT5Config(**_UMT5)).save_pretrained(wan / "text_encoder")
    module = _lerobots("fastwam.configuration_fastwam")
    size = {"hidden_dim": 48, "ffn_dim": 32, "num_heads": 2, "attn_head_dim": 24, "num_layers": 2}
    size |= {"text_dim": 16, "freq_dim": 16}
    return ({"torch_dtype": "float32"} if tiny.IS_0_6 else _EXACT) | {
        "video_dit_config": module.default_video_dit_config(4) | size,
        "action_dit_config": module.default_action_dit_config(4) | size,
        "tokenizer_model_id": _saved(tiny.make_tokenizer(), folder / "words"),
        "action_dim": 4,
        "proprio_dim": 4,
        "action_horizon": 8,
        "n_action_steps": 8,
        "image_size": (64, 64),
        "num_inference_steps": 3,
    }


def _longwam(folder, _):
    video = {"num_attention_heads": 2, "attention_head_dim": 24, "num_layers": 2, "ffn_dim": 32}
    video |= {"in_channels": 48, "out_channels": 48, "text_dim": 16, "freq_dim": 16}
    settings = {"video_config": video, "vae_config": _WAN_VAE, "text_encoder_config": _UMT5}
    settings |= {"action_hidden_dim": 16, "action_ffn_dim": 16, "action_dim": 4, "proprio_dim": 4}
    settings |= {"past_obs_steps": 16, "future_video_steps": 16, "action_horizon": 6, "n_action_steps": 6}
    settings |= {"camera_keys": (_CAMERA,), "camera_size": (32, 64), "num_inference_steps": 3}
    return _EXACT | settings | {"tokenizer_name": _saved(tiny.make_tokenizer(), folder / "words")}


class _AveragingEncoder:
    """Stands in for FLUX 3's autoencoder, whose size is fixed in code and which needs NATTEN's kernels."""

    def encode(self, video):
        return torch.nn.functional.avg_pool3d(video.float(), (1, 32, 32)).repeat(1, 32, 1, 1, 1)

    encode_task = encode


def _flux3(folder, monkeypatch):
    module = _lerobots("flux3.modeling_flux3")
    monkeypatch.setattr(module, "load_video_vae", lambda *_, **__: _AveragingEncoder())
    network = {"hidden_size": 32, "num_heads": 2, "axes_dim": [4] * 4, "depth": 1, "depth_single_blocks": 1}
    quantiles = {"q01": [-1.2] * 4, "q99": [1.8] * 4}
    return _EXACT | {
        # The prompt is read from every fourth of 32 layers.
        "text_encoder_id": save_qwen(folder / "backbone", "Qwen3VL", layers=32),
        "dit_config": network | {"context_in_dim": 8 * 32},
        "normalization_stats": {"state": quantiles, "action": quantiles},
        "action_representation": "absolute",
        "n_obs_steps": 3,
        "history_snapshots": 2,
        "camera_layout": "single",
        "canvas_hw": (64, 64),
        "text_fixed_length": 8,
    }


def _fineart_vla(folder, monkeypatch):
    tiny.shrink_pi(monkeypatch, _lerobots("pi05.modeling_pi05"), folder)
    return CHUNK | {
        "image_resolution": (28, 28),
        "tokenizer_max_length": 32,
        "enable_fast_action_loss": False,
    }


def _g05(folder, monkeypatch):
    monkeypatch.chdir(folder)  # A new model's processor looks for its tokenizer here.
    tokenizer = _chat_tokenizer("<|vision_start|>", "<|vision_end|>", "<|endoftext|>")
    tokenizer.save_pretrained(folder / "hf_processor")
    # G0.5 counts its words from this list, which Transformers no longer writes.
    file = folder / "hf_processor/tokenizer_config.json"
    added = {index: token.__getstate__() for index, token in tokenizer.added_tokens_decoder.items()}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"added_tokens_decoder": added}))
    text = _TEXT | {"rms_norm_eps": 1e-6, "max_position_embeddings": 512, "num_hidden_layers": 2}
    text["rope_parameters"] = _ROPE | {"partial_rotary_factor": 1.0}
    linear = {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
    linear |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
    patches = {"patch_size": 16, "temporal_patch_size": 2, "spatial_merge_size": 2}
    flow = {"time_convention": "pi_convention", "zero_pad_action_target": False, "num_inference_steps": 3}
    network = {
        "vision": _VISION | patches | {"num_position_embeddings": 16},
        "vlm": text | linear | {"layer_types": ["linear_attention", "full_attention"]},
        "action_expert": text | {"layer_types": ["full_attention"] * 2, "input_dim": 20, "output_dim": 20},
        "fm": flow | {"horizon_steps": 6, "action_dim": 20},
        "AT_CONFIG": {"model_arch": {"codebook_size": 4, "n_codebooks": 1}, "parts_meta": {"arm": 4}},
        "proprio_dim": 20,
        "pad_token_id": tokenizer.pad_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "image_token_index": tokenizer.convert_tokens_to_ids("<image>"),
    }
    settings = {"action_head": "flow", "continuous_action": True, "discrete_action": False}
    settings |= dict.fromkeys(("state_slots", "action_slots"), (10, 11, 12, 19))
    # The second place for a camera stays empty, as for a robot with fewer cameras than the base model.
    settings |= {"camera_order": (_CAMERA, None), "camera_sizes": {_CAMERA: (32, 32)}, "embodiment": "arm"}
    modes = import_module("lerobot.configs").NormalizationMode
    settings["normalization_mapping"] = dict.fromkeys(("STATE", "ACTION"), modes.QUANTILES)
    return CHUNK | _EXACT | settings | {"author_model_config": network}


def _lawam(folder, monkeypatch):
    """LaWAM takes only a Hub id for its backbone, so a folder of that name stands in."""
    monkeypatch.chdir(folder)
    # Its backbone is fixed at bfloat16, which only CUDA's autocast fits to the layers after it.
    load = _lerobots("lawam.vlas.qwen3vl").load_qwen3vl
    monkeypatch.setattr(
        _lerobots("lawam.vlas.lawam"), "load_qwen3vl", lambda name, dtype: load(name, **_EXACT)
    )
    settings = {"base_vlm": save_qwen("tiny/backbone", "Qwen3VL"), "chunk_size": 6, "action_horizon": 6}
    widths = ("lam_dim", "dinov3_hidden_size", "dinov3_intermediate_size", "flow_vlm_dim", "flow_vision_dim")
    twos = ("lam_num_heads", "dinov3_num_hidden_layers", "dinov3_num_attention_heads", "flow_attention_heads")
    settings |= dict.fromkeys(widths, 32) | dict.fromkeys(twos, 2) | {"lam_image_hw": (64, 64)}
    settings |= {"lam_enc_layers": 1, "lam_dec_layers": 1, "flow_num_layers": 4, "flow_hidden_dim": 32}
    return settings | {"flow_num_inference_steps": 3, "flow_num_vision_tokens": 16}


def _lingbot_vla_v2(folder, _):
    slot = _lerobots("lingbot_vla_v2.configuration_lingbot_vla_v2").SlotMapping
    settings = {
        f"{name}_slots": {f"{key}.arm.position": slot([{key: {"start": 0, "end": 4}}])}
        for name, key in (("state", "observation.state"), ("action", "action"))
    }
    widths = ("expert_hidden", "expert_intermediate", "token_moe_intermediate", "token_shared_intermediate")
    settings |= {f"{name}_size": 16 for name in widths} | {"token_moe_layers": [0], "token_num_experts": 4}
    settings |= {"action_num_attention_heads": 2, "action_num_key_value_heads": 2, "action_head_dim": 16}
    settings |= {"resize_imgs_with_padding": (64, 64), "image_max_pixels": 4096, "image_min_pixels": 4096}
    settings |= {"tokenizer_path": save_qwen(folder / "backbone", "Qwen3VL"), "num_steps": 3}
    return CHUNK | _EXACT | settings


def _molmoact2(folder, _):
    base = folder / "base"
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = transformers.Qwen2Tokenizer(vocab={each: i for i, each in enumerate(letters)}, merges=[])
    marks = {"image_patch_id": "<im_patch>", "image_col_id": "<im_col>", "image_low_res_id": "<im_low>"}
    marks |= {"image_start_token_id": "<im_start>", "image_end_token_id": "<im_end>"}
    marks |= {"low_res_image_start_token_id": "<low_res_im_start>"}
    names = ("frame_start", "frame_end", "action_start", "action_end", "action_output")
    marks |= {f"{name}_token_id": f"<{name}>" for name in names}
    tokenizer.add_tokens(list(marks.values()), special_tokens=True)
    tokenizer.save_pretrained(base)
    images = {"size": {"height": 28, "width": 28}, "crop_mode": "resize"}
    (base / "processor_config.json").write_text(json.dumps({"image_processor": images}))
    heads = {"num_key_value_heads": 2, "head_dim": 16}
    config = _lerobots("molmoact2.molmoact2_hf_model.configuration_molmoact2").MolmoAct2Config(
        vit_config=SIZE | heads | {"image_default_input_size": (28, 28), "image_num_pos": 4},
        adapter_config=SIZE | heads | {"vit_layers": (-1,), "text_hidden_size": 32},
        text_config=_TEXT | {"vocab_size": len(tokenizer)},
        action_expert_config={"hidden_size": 32, "num_layers": 1, "num_heads": 2, "ffn_multiple_of": 8},
        **{name: tokenizer.convert_tokens_to_ids(mark) for name, mark in marks.items()},
    )
    network = _lerobots("molmoact2.molmoact2_hf_model.modeling_molmoact2").MolmoAct2ForConditionalGeneration
    config.to_json_file(base / "config.json", use_diff=False)
    safetensors.torch.save_model(network(config), base / "model.safetensors", {"format": "pt"})
    settings = {"checkpoint_path": str(base), "max_sequence_length": 512, "num_inference_steps": 3}
    settings |= dict.fromkeys(("action_mode", "inference_action_mode"), "continuous")
    return CHUNK | settings | {"normalize_gripper": True}


def _nat_vla(folder, _):
    marks = {"image_token": "<image>", "image_start_token": "<start>", "image_end_token": "<end>"}
    tokenizer = _chat_tokenizer(**marks, image_thumbnail_token="<thumbnail>")
    images = transformers.Lfm2VlImageProcessor(
        do_image_splitting=False, min_image_tokens=64, max_image_tokens=64
    )
    transformers.Lfm2VlProcessor(images, tokenizer).save_pretrained(folder / "base/vlm")
    # With the usual small weights, the likeliest token would be the same for every input.
    text = _TEXT | {"model_type": "lfm2", "initializer_range": 0.5, "tie_word_embeddings": False}
    text |= {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"], "pad_token_id": 0}
    backbone = transformers.Lfm2VlConfig(
        text_config=text,
        vision_config=SIZE | {"model_type": "siglip2_vision_model"},
        image_token_id=tokenizer.image_token_id,
        projector_hidden_size=32,
        tie_word_embeddings=False,
    )
    encoder = {"channels": 1, "filters": 4, "downsampling_ratios": [2, 4], "compress": 2, "latent_dim": 8}
    encoder |= {"kernel_size": 3, "residual_kernel_size": 3, "last_kernel_size": 3, "lstm_layers": 1}
    decoder = {"dim": 8, "intermediate_dim": 8, "num_blocks": 1, "group_norm_groups": 2}
    decoder |= {"attention_context": 4, "condition_embeddings": 1, "condition_id": 0}
    actions = {"time_horizon": 8, "group_width": 4, "encoder": encoder, "decoder": decoder}
    actions["quantizer"] = {"levels": [5, 5], "scales": [2, 1]}
    settings = {"vlm": str(folder / "base"), "vlm_config": backbone.to_dict()}
    return _EXACT | settings | {"action_tokenizer_config": actions, "chunk_size": 8, "n_action_steps": 8}


def _save_wall(folder):
    """Saves the processor of both WALL types, and returns the config of their Qwen2.5-VL with two experts."""
    marks = {"image": "<|image_pad|>", "video": "<|video_pad|>", "action": "<|action|>"}
    marks |= {"vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"}
    others = ("<|propri|>", "<|im_start|>", "<|im_end|>", "assistant")
    tokenizer = _chat_tokenizer(*marks.values(), *others)
    transformers.Qwen2_5_VLProcessor(
        image_processor=transformers.Qwen2VLImageProcessor(),
        tokenizer=tokenizer,
        video_processor=transformers.Qwen2VLVideoProcessor(),
    ).save_pretrained(folder)
    experts = {"experts": [{"hidden_size": 32, "intermediate_size": 32, "hidden_act": "silu"}] * 2}
    experts |= {"num_experts": 2, "dim_inputs": [32, 32], "mlp_moe": True, "noise_scheduler": {"s": 0.999}}
    text = _TEXT | {"rope_parameters": dict(_ROPE), "bos_token_id": 1, "eos_token_id": 1, "pad_token_id": 0}
    return experts | {
        "model_type": "qwen2_5_vl",
        "text_config": text | experts | {"dof_config": {"arm": 20}},
        "vision_config": _VISION | {"fullatt_block_indexes": [0]},
        "agent_pos_config": {"arm": 20},
        "action_hidden_size": 32,
        **{f"{name}_token_id": tokenizer.convert_tokens_to_ids(mark) for name, mark in marks.items()},
    }


def _wall_oss_05(folder, _):
    settings = {"vlm_config": _save_wall(folder / "base"), "pretrained_name_or_path": str(folder / "base")}
    return CHUNK | _EXACT | settings | {"camera_key_mapping": {_CAMERA: "face_view"}}


def _wall_x(folder, _):
    base = folder / "base"
    config = _save_wall(base)
    (base / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file({}, base / "model.safetensors")  # The weights that it lacks stay random.
    return CHUNK | {"pretrained_name_or_path": str(base)}


LARGE = {
    "cosmos3_edge": _cosmos3_edge,
    "cosmos3_nano": _cosmos3_nano,
    "dm05": _dm05,
    "fastwam": _fastwam,
    "fineart_vla": _fineart_vla,
    "flux3": _flux3,
    "g05": _g05,
    "lawam": _lawam,
    "lingbot_vla_v2": _lingbot_vla_v2,
    "longwam": _longwam,
    "molmoact2": _molmoact2,
    "nat_vla": _nat_vla,
    "wall_oss_05": _wall_oss_05,
    "wall_x": _wall_x,
}
