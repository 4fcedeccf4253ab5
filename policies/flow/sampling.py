"""Sampling a chunk from the flow: plain, guided or streamed.

A guide returns a velocity to add, for a batch of one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from policyloop.policies.flow.network import staggered_times

Denoiser = Callable[[Tensor, float], Tensor]
"""The estimate of the clean chunk, from a noisy one at a flow time."""
Guide = Callable[[Tensor, Tensor, float], Tensor]
"""From the noisy chunk, its clean estimate and the flow time."""


def sample(denoise: Denoiser, noise: Tensor, steps: int, guide: Guide | None = None) -> Tensor:
    """Euler integration from time 0 to 1."""
    chunk = noise
    for step in range(steps):
        time = step / steps
        with torch.set_grad_enabled(guide is not None):
            chunk = chunk.detach().requires_grad_(guide is not None)
            clean = denoise(chunk, time)
            push = 0.0 if guide is None else guide(chunk, clean, time)
        chunk = chunk.detach() + ((clean.detach() - chunk.detach()) / (1 - time) + push) / steps
    return chunk.detach()


def prefix_mask(schedule: str, delay: int, overlap: int, length: int) -> Tensor:
    """How firmly each action must agree with the old chunk, of which `overlap` actions are left."""
    index = torch.arange(length)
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
    """Online gradient guidance (arXiv 2607.01804): turn the first action's effect towards `wanted`.

    `actions`, normalised as the first action is, and `changes` are sample points of the affine predictor.
    """
    slopes = torch.linalg.pinv(actions[1:] - actions[0]) @ (changes[1:] - changes[0])

    def guide(noisy: Tensor, clean: Tensor, time: float) -> Tensor:
        estimate = clean.detach().requires_grad_()
        change = changes[0] + (estimate[0, 0] - actions[0]) @ slopes
        agreement = torch.cosine_similarity(change, wanted, dim=0)
        return rate * (1 - time) * torch.autograd.grad(agreement, estimate)[0]

    return guide


@dataclass(frozen=True)
class StreamBuffer:
    """The rolling, partly denoised buffer of πR² (arXiv 2607.26055).

    It keeps each action's clean estimate and noise, and not their mixture. Mixing them anew at every call
    lets the anchor, the scales and the delay change from call to call.
    """

    clean: Tensor
    """(1, step, action), in the dataset's units."""
    noise: Tensor
    first: int
    """The index in the last reply at which these start."""


def advance_stream(
    denoise: Callable[[Tensor, Tensor], Tensor],
    kept: Tensor,
    kept_noise: Tensor,
    fresh_noise: Tensor,
    delay: int,
) -> tuple[Tensor, Tensor]:
    """One network evaluation on the normalised actions `kept`, padded with noise. Returns (clean, noise).

    The Euler step to the next call's times keeps both estimates and changes only their shares. The first
    `delay` actions reach time 1, so their clean estimate is what is executed.
    """
    count, length = kept.shape[1], fresh_noise.shape[1]
    times = staggered_times(torch.tensor([delay], device=kept.device), length)
    times[:, count:] = 0
    noise = torch.cat([kept_noise, fresh_noise[:, count:]], 1)
    share = times[..., None]
    noisy = torch.lerp(noise, torch.nn.functional.pad(kept, (0, 0, 0, length - count)), share)
    clean = denoise(noisy, times)
    return clean, (noisy - share * clean) / (1 - share)
