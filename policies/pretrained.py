"""A pretrained vision model as the monitor's encoder. Only safetensors are read, and no remote code runs."""

import json
import math
import os
import re
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # Read once, when the library is first imported.

import safetensors.torch
import torch
import transformers
from torch import Tensor, nn

from policyloop.robot.errors import ConfigError

_GRID = 4
_COMPONENTS = 8
_TIMM_RESNETS = {"resnet18": [2, 2, 2], "resnet34": [3, 4, 6]}
"""Blocks in each stage. The fourth stage is left out, since it is too coarse to place a small object."""
_TIMM_NAMES = (
    (r"^conv1", "embedder.embedder.convolution"),
    (r"^bn1", "embedder.embedder.normalization"),
    (r"^layer(\d)", lambda match: f"encoder.stages.{int(match[1]) - 1}.layers"),
    (r"conv(\d)", lambda match: f"layer.{int(match[1]) - 1}.convolution"),
    (r"bn(\d)", lambda match: f"layer.{int(match[1]) - 1}.normalization"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
)


class PretrainedEncoder(nn.Module):
    """Each camera's feature map as a small grid, with a few principal components a cell.

    `name` is a model on the Hugging Face Hub, or a folder that holds one. Call `fit` before use.
    """

    pixel_mean: Tensor
    pixel_spread: Tensor
    centre: Tensor
    components: Tensor

    def __init__(self, name: str, image_size: int) -> None:
        super().__init__()
        try:
            self.backbone, mean, spread = (
                _timm_resnet(name) if name.startswith("timm/") else _auto_model(name)
            )
            self.register_buffer("pixel_mean", 255 * torch.tensor(mean).view(3, 1, 1))
            self.register_buffer("pixel_spread", 255 * torch.tensor(spread).view(3, 1, 1))
            self._patch = getattr(self.backbone.config, "patch_size", 1)
            self._size = math.ceil(image_size / self._patch) * self._patch
            self.eval().requires_grad_(False)
            self._cells(torch.zeros(1, 1, image_size, image_size, 3))
        except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise ConfigError(
                f"encoder={name} cannot be used: {str(error).splitlines()[0]} Valid choices: policy, small, "
                "or an image model with safetensors weights, such as facebook/dinov2-small."
            ) from error

    def fit(self, images: Tensor) -> None:
        """Keep the directions in which cells vary most over these frames."""
        cells = torch.cat([self._cells(batch) for batch in torch.split(images, 16)])
        self.register_buffer("centre", cells.mean(0))
        offsets = (cells - self.centre).flatten(0, 1).cpu()
        variances, directions = torch.linalg.eigh(offsets.T @ offsets / len(offsets))
        whitened = directions[:, -_COMPONENTS:] / variances[-_COMPONENTS:].clamp(min=1e-8).sqrt()
        self.register_buffer("components", whitened.to(cells.device))

    def forward(self, images: Tensor) -> Tensor:
        """(batch, camera, height, width, 3) uint8 to (batch, feature)."""
        return ((self._cells(images) - self.centre) @ self.components).flatten(1)

    def _cells(self, images: Tensor) -> Tensor:
        """(batch, cell, channel), with the cells of all cameras in a row."""
        pixels = (images.flatten(0, 1).permute(0, 3, 1, 2).float() - self.pixel_mean) / self.pixel_spread
        pixels = nn.functional.interpolate(pixels, (self._size, self._size), mode="bilinear")
        maps = self.backbone(pixel_values=pixels).last_hidden_state
        # A transformer's patches follow its class and register tokens.
        patches = (
            maps[:, -((self._size // self._patch) ** 2) :]
            if maps.ndim == 3
            else maps.flatten(2).transpose(1, 2)
        )
        cells: Tensor = _pooling(math.isqrt(int(patches.shape[1]))).to(patches.device) @ patches
        return cells.reshape(-1, int(images.shape[1]) * _GRID**2, int(cells.shape[2]))


def _pooling(side: int) -> Tensor:
    """The matrix that averages a square of patches into the grid. ONNX's own pooling needs even shares."""
    shares = torch.eye(side).repeat_interleave(_GRID, 0).view(_GRID, side, side).mean(1)
    return torch.einsum("ai,bj->abij", shares, shares).reshape(_GRID**2, side**2)


def _auto_model(name: str) -> tuple[Any, list[float], list[float]]:
    preprocessing = json.loads(_file(name, "preprocessor_config.json").read_bytes())
    model = transformers.AutoModel.from_pretrained(
        name, use_safetensors=True, trust_remote_code=False, attn_implementation="eager", dtype=torch.float32
    )
    return model, preprocessing["image_mean"], preprocessing["image_std"]


def _timm_resnet(name: str) -> tuple[Any, list[float], list[float]]:
    """timm's weights in the same network from transformers, which needs neither timm nor torchvision."""
    card = json.loads(_file(name, "config.json").read_bytes())
    if card["architecture"] not in _TIMM_RESNETS:
        raise ValueError(f"Of timm's models, only {' and '.join(_TIMM_RESNETS)} are supported.")
    depths = _TIMM_RESNETS[card["architecture"]]
    model = transformers.ResNetModel(
        transformers.ResNetConfig(depths=depths, hidden_sizes=[64, 128, 256], layer_type="basic")
    )
    stored = safetensors.torch.load_file(_file(name, "model.safetensors"))
    weights = {_renamed(key): tensor for key, tensor in stored.items()}
    model.load_state_dict({key: weights[key] for key in model.state_dict()})
    return model, card["pretrained_cfg"]["mean"], card["pretrained_cfg"]["std"]


def _renamed(key: str) -> str:
    for pattern, replacement in _TIMM_NAMES:
        key = re.sub(pattern, replacement, key)
    return key


def _file(name: str, filename: str) -> Path:
    if (found := transformers.utils.cached_file(name, filename)) is None:
        raise OSError(f"It has no {filename}.")
    return Path(found)
