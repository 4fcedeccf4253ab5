"""Choosing where PyTorch runs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Array


@dataclass(frozen=True)
class Accelerator:
    device: torch.device
    half: bool = False

    def tensor(self, values: Array) -> Tensor:
        """From pinned memory, a copy to a CUDA device overlaps the work that is queued there."""
        host = torch.as_tensor(values)
        if self.device.type == "cuda":
            return host.pin_memory().to(self.device, non_blocking=True)
        return host.to(self.device)

    def precision(self) -> torch.autocast:
        """bfloat16 has the range of float32, so training with it needs no loss scaling."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.half)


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
