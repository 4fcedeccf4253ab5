"""Images to a few keypoints, by spatial softmax (Levine et al., arXiv 1504.00702)."""

import torch
from torch import Tensor, nn

_KEYPOINTS = 16
_CHANNELS = 32
_STRIDE = 4


class KeypointEncoder(nn.Module):
    """One small network a camera. Each keypoint gives its x, its y and how widely it is spread."""

    moments: Tensor

    def __init__(self, cameras: int, image_size: int) -> None:
        super().__init__()
        self.size = cameras * _KEYPOINTS * 3
        self.towers = nn.ModuleList(_tower() for _ in range(cameras))
        # Keypoints barely move at first. Standardising them gives the head something to learn from.
        self.standardise = nn.BatchNorm1d(self.size, eps=1e-4)
        axis = torch.linspace(-1, 1, (image_size - 2) // _STRIDE + 1)
        y, x = (grid.flatten() for grid in torch.meshgrid(axis, axis, indexing="ij"))
        self.register_buffer("moments", torch.stack([x, y, x * x + y * y], 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """(batch, camera, height, width, 3) uint8 to (batch, size)."""
        keypoints = [self._keypoints(tower, images[:, index]) for index, tower in enumerate(self.towers)]
        features: Tensor = self.standardise(torch.cat(keypoints, 1))
        return features

    def _keypoints(self, tower: nn.Module, images: Tensor) -> Tensor:
        pixels = images.permute(0, 3, 1, 2).float() / 127.5 - 1
        x, y, square = (tower(pixels).flatten(2).softmax(-1) @ self.moments).unbind(-1)
        return torch.cat([x, y, (square - x * x - y * y + 1e-3).sqrt()], 1)


def _tower() -> nn.Module:
    sharpen = nn.BatchNorm2d(_KEYPOINTS)
    nn.init.constant_(sharpen.weight, 2.0)
    return nn.Sequential(
        nn.Conv2d(3, _CHANNELS, 6, _STRIDE, padding=2),
        nn.ReLU(inplace=True),
        nn.Conv2d(_CHANNELS, _CHANNELS // 2, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(_CHANNELS // 2, _KEYPOINTS, 3, padding=1),
        sharpen,
    )
