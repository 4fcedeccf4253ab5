"""Choosing where PyTorch runs."""

import torch

from robot.errors import ConfigError


def pick_device(name: str) -> torch.device:
    """The named device. One that is absent is an error, never a silent move to the CPU."""
    present = ["cpu"]
    if torch.cuda.is_available():
        present += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        present.append("mps")
    if name not in present:
        raise ConfigError(f"device={name} is not available here. Valid choices: {', '.join(present)}.")
    return torch.device(name)
