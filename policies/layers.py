"""Building blocks shared by the models."""

import torch
from torch import Tensor, nn


class Standardise(nn.Module):
    """Maps values to zero mean and unit spread, by figures fitted once and stored with the weights."""

    mean: Tensor
    spread: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("spread", torch.ones(shape))

    def fit(self, samples: Tensor, min_spread: Tensor | float = 1e-4) -> None:
        self.mean.copy_(samples.mean(0))
        self.spread.copy_(samples.std(0, correction=0).clamp(min=min_spread))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.spread

    def undo(self, values: Tensor) -> Tensor:
        return values * self.spread + self.mean


class ResidualMlp(nn.Module):
    """Starts out as the zero function."""

    def __init__(self, inputs: int, outputs: int, width: int, blocks: int) -> None:
        super().__init__()
        self.enter = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(blocks)
        )
        self.leave = nn.Linear(width, outputs)
        nn.init.zeros_(self.leave.weight)
        nn.init.zeros_(self.leave.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden: Tensor = self.enter(inputs)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        outputs: Tensor = self.leave(hidden)
        return outputs
