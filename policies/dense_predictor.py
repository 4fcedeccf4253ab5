"""The dense monitor's network: from an earlier picture and the robot's motion to the present picture."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import relu

from policyloop.policies.networks import Standardise
from policyloop.robot.control.monitors.dense_model import GRID

_WIDTH, _SUMMARY, _COARSE_CHANNELS = 16, 96, 8
_LEAST_SPREAD = 0.01
_CONTEXT_NOISE = 0.1
"""In standard deviations. Without it, a few episodes are told apart by their joints and learned by heart."""


class DensePredictor(nn.Module):
    """Pictures are (batch, camera, 3, row, column) features. A sample of `contexts` sets their scale."""

    def __init__(self, cameras: int, contexts: Tensor, joints: int) -> None:
        super().__init__()
        self.towers = nn.ModuleList(_Tower(contexts.shape[1]) for _ in range(cameras))
        self.context = Standardise(contexts.shape[1])
        self.context.fit(contexts, _least_spreads(contexts.std(0), joints))

    def forward(
        self, before: Tensor, earlier: Tensor, seen: Tensor, context: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The expected picture, and the usual error of each cell.

        The prediction takes nothing from `seen` but its overall exposure and white balance.
        """
        context = self.context(context).clamp(-5, 5)
        if self.training:
            context = context + _CONTEXT_NOISE * torch.randn_like(context)
        each = [tower(before[:, i], earlier[:, i], context) for i, tower in enumerate(self.towers)]
        expected, spread = (torch.stack(parts, 1) for parts in zip(*each, strict=True))
        return expected + _common_error((seen - expected).detach(), spread.detach()), spread


class _Tower(nn.Module):
    """One camera's small U-Net. A summary of the whole picture and the context lets it move things far."""

    def __init__(self, context: int) -> None:
        super().__init__()
        coarse = _COARSE_CHANNELS * (GRID // 4) ** 2
        self.fine, self.coarse = nn.Conv2d(6, _WIDTH, 4, 2, 1), nn.Conv2d(_WIDTH, 2 * _WIDTH, 4, 2, 1)
        self.squeeze = nn.Conv2d(2 * _WIDTH, _COARSE_CHANNELS, 1)
        self.from_picture, self.from_context = nn.Linear(coarse, _SUMMARY), nn.Linear(context, _SUMMARY)
        self.summarise = nn.Sequential(nn.ReLU(), nn.Linear(_SUMMARY, _SUMMARY), nn.ReLU())
        self.sketch, self.modulate = nn.Linear(_SUMMARY, coarse), nn.Linear(_SUMMARY, 5 * _WIDTH)
        self.mix = nn.Conv2d(2 * _WIDTH + _COARSE_CHANNELS, 2 * _WIDTH, 3, padding=1)
        self.widen, self.refine = (
            nn.Conv2d(2 * _WIDTH, 4 * _WIDTH, 1),
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1),
        )
        self.place = nn.Parameter(torch.zeros(_WIDTH, GRID // 2, GRID // 2))
        self.leave = nn.Conv2d(_WIDTH, 4 * 8, 1)

    def forward(self, before: Tensor, earlier: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        motion = before - earlier
        fine = relu(self.fine(torch.cat([before, 3 * motion], 1)))
        coarse = relu(self.coarse(fine))
        summary = self.summarise(
            self.from_picture(self.squeeze(coarse).flatten(1)) + self.from_context(context)
        )
        gain, shift, bias = self.modulate(summary)[..., None, None].split([2 * _WIDTH, 2 * _WIDTH, _WIDTH], 1)
        sketch = self.sketch(summary).view(-1, _COARSE_CHANNELS, GRID // 4, GRID // 4)
        coarse = relu(self.mix(torch.cat([coarse, sketch], 1)) * (1 + gain) + shift)
        fine = relu(_pixel_shuffle(self.widen(coarse), GRID // 4) + fine + self.place + bias)
        cells = _pixel_shuffle(self.leave(relu(self.refine(fine)) + fine), GRID // 2)
        # A cell stays as it was, goes on changing as it did, or is painted over.
        painted, paint, spread, going_on = torch.split(cells, [1, 3, 3, 1], 1)
        expected = before + going_on * motion + torch.sigmoid(painted - 2) * (paint - before)
        return expected, _softplus(2 * spread - 3) + _LEAST_SPREAD


def _pixel_shuffle(cells: Tensor, side: int) -> Tensor:
    """As torch's, by 2. ONNX Runtime's own operators for this and for softplus are slow."""
    halves = cells.view(-1, 4, side, side).transpose(1, 2).reshape(-1, 2 * side)
    interleave = torch.eye(2 * side, device=cells.device)[np.arange(2 * side).reshape(side, 2).T.ravel()]
    return (halves @ interleave).view(-1, int(cells.shape[1]) // 4, 2 * side, 2 * side)


def _softplus(values: Tensor) -> Tensor:
    return torch.log(1 + torch.exp(values.clamp(max=30)))


def _common_error(errors: Tensor, spread: Tensor) -> Tensor:
    """A robust mean of each picture's channel. It is left over when what fills the view moves the median."""
    flat, variance = errors.reshape(-1, GRID * GRID), (spread * spread).reshape(-1, GRID * GRID)
    residuals = flat
    for _ in range(2):
        weights = torch.reciprocal(variance + residuals * residuals)
        residuals = flat - (weights * flat).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
    return (flat - residuals).view_as(errors)


def _least_spreads(spreads: Tensor, joints: int) -> Tensor:
    """A joint that stood still in the recordings must not look huge when it rests a little elsewhere."""
    windows = nn.functional.avg_pool1d(spreads[None], 2 * joints + 1, 1, joints, count_include_pad=False)
    return 0.3 * windows[0] + 1e-4
