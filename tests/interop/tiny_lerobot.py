"""LeRobot checkpoints that are small enough to make in a test, and LeRobot's own way of running them."""

import os
import subprocess
import sys

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

from importlib.metadata import version

import numpy as np
import tokenizers
import torch
import transformers
from lerobot.configs import PreTrainedConfig
from lerobot.datasets.lerobot_dataset import LeRobotDatasetMetadata
from lerobot.policies import get_policy_class, make_policy, make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference

IS_0_6 = version("lerobot").startswith("0.6.")
NO_TRACKING = "--wandb.enable=false" if IS_0_6 else "--trackio.enable=false"

ACT = {"type": "act", "chunk_size": 12, "n_action_steps": 12, "dim_model": 32, "dim_feedforward": 32}
ACT |= {"n_heads": 2, "n_encoder_layers": 1, "n_vae_encoder_layers": 1}
DIFFUSION = {
    "type": "diffusion",
    "n_obs_steps": 3,
    "horizon": 16,
    "n_action_steps": 8,
    "down_dims": "[16,32]",
}
DIFFUSION |= {"diffusion_step_embed_dim": 16, "spatial_softmax_num_keypoints": 4, "num_inference_steps": 3}
ACT["pretrained_backbone_weights"] = DIFFUSION["pretrained_backbone_weights"] = "null"


def train(settings, dataset, out, *more):
    settings = settings | {"device": "cpu", "push_to_hub": "false"}
    command = [sys.executable, "-P", "-m", "lerobot.scripts.lerobot_train", *more]
    command += [f"--policy.{key}={value}" for key, value in settings.items()]
    command += [
        "--dataset.repo_id=local/recorded",
        f"--dataset.root={dataset}",
        "--dataset.video_backend=pyav",
    ]
    command += [
        "--steps=3",
        "--batch_size=2",
        "--num_workers=0",
        NO_TRACKING,
        f"--output_dir={out}",
    ]
    cache = {"HF_HOME": str(out.parent / "cache")}
    done = subprocess.run(command, env=os.environ | cache, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return out


def save_untrained(config, dataset, out):
    described = LeRobotDatasetMetadata("local/recorded", root=dataset)
    torch.manual_seed(0)
    make_policy(config, described).save_pretrained(out)
    for pipeline in make_pre_post_processors(config, dataset_stats=described.stats):
        pipeline.save_pretrained(out)
    return out


def make_tokenizer():
    words = ["<pad>", "<unk>", "<image>", "pick", "up", "the", "cube", "wave"]
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    marks = dict.fromkeys(("image_token", "fake_image_token", "global_image_token"), "<image>")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", unk_token="<unk>", extra_special_tokens=marks
    )


def save_backbone(folder):
    """A randomly initialised SmolVLM, in place of the one that SmolVLA downloads."""
    size = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {
        "model_type": "llama",
        "vocab_size": 16,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "pad_token_id": 0,
    }
    config = transformers.SmolVLMConfig(
        text_config=size | text,
        vision_config=size | {"image_size": 32, "patch_size": 8},
        image_token_id=2,
        pad_token_id=0,
    )
    torch.manual_seed(0)
    transformers.SmolVLMForConditionalGeneration(config).save_pretrained(folder)
    transformers.SmolVLMProcessor(
        transformers.SmolVLMImageProcessor(), make_tokenizer(), transformers.SmolVLMVideoProcessor()
    ).save_pretrained(folder)
    return str(folder)


def shrink_pi(monkeypatch, module, folder):
    """LeRobot fixes the sizes of pi0's networks and the name of its tokenizer in code."""
    whole = module.PaliGemmaForConditionalGenerationWithPiGemma

    def small(config):
        vision = config.vision_config
        vision.hidden_size = vision.intermediate_size = vision.projection_dim = 32
        vision.num_hidden_layers, vision.num_attention_heads = 1, 2
        return whole(config=config)

    gemma = module.GemmaConfig(width=32, depth=2, mlp_dim=32, num_heads=8, num_kv_heads=1, head_dim=4)
    monkeypatch.setattr(module, "PaliGemmaForConditionalGenerationWithPiGemma", small)
    monkeypatch.setattr(module, "get_gemma_config", lambda _variant: gemma)
    monkeypatch.chdir(folder)
    make_tokenizer().save_pretrained("google/paligemma-3b-pt-224")


class Reference:
    """A checkpoint, loaded and called with LeRobot's code alone."""

    def __init__(self, folder, **changes):
        config = PreTrainedConfig.from_pretrained(folder)
        vars(config).update(changes)
        self.network = get_policy_class(config.type).from_pretrained(folder, config=config)
        self.before, self.after = make_pre_post_processors(config, folder)

    def batch(self, frame, task):
        arrays = {f"observation.images.{name}": image.copy() for name, image in frame.images.items()}
        arrays["observation.state"] = frame.state.copy()
        return self.before(prepare_observation_for_inference(arrays, torch.device("cpu"), task))

    def raw_chunk(self, request, **guidance):
        """In the network's own normalised space."""
        self.network.reset()
        for frame in request.history[:-1]:  # LeRobot's queue of past observations fills only this way.
            self.network.select_action(self.batch(frame, request.instruction))
        batch = self.batch(request.history[-1], request.instruction)
        if len(request.history) > 1:
            self.network.select_action(batch)
            batch = {"observation.state": None, "observation.images": None}
        torch.manual_seed(int(request.rng().integers(2**63)))
        return self.network.predict_action_chunk(batch, **guidance)

    def chunk(self, request, **guidance):
        return np.asarray(self.after(self.raw_chunk(request, **guidance))[0].float())
