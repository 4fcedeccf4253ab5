"""Steering the flow at inference. A guide returns a velocity to add, for one batch of one."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

Denoiser = Callable[[Tensor, float], Tensor]
"""The estimate of the clean rows, from noisy ones at a flow time."""
Guide = Callable[[Tensor, Tensor, float], Tensor]
"""From the noisy rows, their clean estimate and the flow time."""


def sample(denoise: Denoiser, noise: Tensor, steps: int, guide: Guide | None = None) -> Tensor:
    """Euler integration from time 0 to 1."""
    rows = noise
    for step in range(steps):
        time = step / steps
        with torch.set_grad_enabled(guide is not None):
            rows = rows.detach().requires_grad_(guide is not None)
            clean = denoise(rows, time)
            push = 0.0 if guide is None else guide(rows, clean, time)
        rows = rows.detach() + ((clean.detach() - rows.detach()) / (1 - time) + push) / steps
    return rows.detach()


def prefix_mask(schedule: str, delay: int, overlap: int, rows: int) -> Tensor:
    """How firmly each row must agree with the old chunk, of which `overlap` rows are left."""
    index = torch.arange(rows)
    ramp = ((overlap - index) / (overlap - delay + 1)).clamp(0, 1)
    masks = {
        "linear": ramp,
        "exp": ramp * torch.expm1(ramp) / (math.e - 1),
        "zeros": (index < delay).float(),
        "ones": (index < overlap).float(),
    }
    return masks[schedule]


def guidance_weight(time: float, limit: float) -> float:
    return limit if time == 0 else min(limit, (time**2 + (1 - time) ** 2) / (time * (1 - time)))


def inpainting(old: Tensor, mask: Tensor, max_weight: float, full_jacobian: bool) -> Guide:
    """Real-time chunking (arXiv 2506.07339). `old` is padded to the chunk's length, where `mask` is zero."""

    def guide(noisy: Tensor, clean: Tensor, time: float) -> Tensor:
        error = mask[:, None] * (old - clean.detach())
        direction = torch.autograd.grad(clean, noisy, error)[0] if full_jacobian else error
        return guidance_weight(time, max_weight) * direction

    return guide


def corrective(actions: Tensor, changes: Tensor, wanted: Tensor, rate: float) -> Guide:
    """Online gradient guidance (arXiv 2607.01804): turn the first row's predicted effect towards `wanted`.

    `actions`, normalised as the first row is, and `changes` are sample points of the affine predictor.
    """
    slopes = torch.linalg.pinv(actions[1:] - actions[0]) @ (changes[1:] - changes[0])

    def guide(noisy: Tensor, clean: Tensor, time: float) -> Tensor:
        estimate = clean.detach().requires_grad_()
        change = changes[0] + (estimate[0, 0] - actions[0]) @ slopes
        agreement = torch.cosine_similarity(change, wanted, dim=0)
        return rate * (1 - time) * torch.autograd.grad(agreement, estimate)[0]

    return guide
