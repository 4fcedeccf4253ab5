"""The rolling, partly denoised buffer of πR² (arXiv 2607.26055)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from policyloop.policies.flow.network import staggered_times


@dataclass(frozen=True)
class Buffer:
    """Each row as its clean estimate and its noise, and not as their mixture.

    Mixing them anew at every call lets the anchor, the scales and the delay change from call to call.
    """

    clean: Tensor
    """(1, row, action), in the dataset's units."""
    noise: Tensor
    first: int
    """The row of the last reply that these start at."""


def advance(
    denoise: Callable[[Tensor, Tensor], Tensor],
    kept: Tensor,
    kept_noise: Tensor,
    fresh_noise: Tensor,
    delay: int,
) -> tuple[Tensor, Tensor]:
    """One network evaluation on the normalised rows `kept`, filled up with noise. Returns (clean, noise).

    The Euler step to the next call's times keeps both estimates and changes only their shares. The first
    `delay` rows reach time 1, so their clean estimate is what is played.
    """
    count, rows = kept.shape[1], fresh_noise.shape[1]
    times = staggered_times(torch.tensor([delay], device=kept.device), rows)
    times[:, count:] = 0
    noise = torch.cat([kept_noise, fresh_noise[:, count:]], 1)
    share = times[..., None]
    noisy = torch.lerp(noise, torch.nn.functional.pad(kept, (0, 0, 0, rows - count)), share)
    clean = denoise(noisy, times)
    return clean, (noisy - share * clean) / (1 - share)
