"""One resumable stage of gradient descent."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from rich.progress import Progress
from torch import Tensor, nn

from policyloop.policies.devices import Accelerator
from policyloop.policies.training.curves import Curves, Point
from policyloop.robot.files import write_atomically
from policyloop.robot.spec import Array

Loss = Callable[[Array, np.random.Generator], Tensor]
"""The mean loss on the frames with these indices."""

_SAVE_EVERY_S = 20.0
_VALIDATION_BATCHES = 8
_STEPS_A_POINT, _STEPS_A_VALIDATION = 25, 250


@dataclass(frozen=True)
class Stage:
    name: str
    steps: int
    batch: int
    rate: float
    weight_decay: float = 0.05


@dataclass(frozen=True)
class TrainingRun:
    """What all stages of one training run share."""

    folder: Path
    """For unfinished work. A stage found there is carried on, exactly as if it had never stopped."""
    device: torch.device
    seed: int
    progress: Progress
    half: bool = False
    augment: bool = False
    curves: Curves | None = None

    def tensor(self, values: Array) -> Tensor:
        return Accelerator(self.device).tensor(values)

    def fit(
        self, stage: Stage, model: nn.Module, loss: Loss, training: Array, validation: Array | None = None
    ) -> float:
        """Train `model` on frames drawn from the indices `training`. Returns any validation loss."""
        optimiser = torch.optim.AdamW(
            model.parameters(), stage.rate, (0.9, 0.98), weight_decay=stage.weight_decay, fused=True
        )
        path = self.folder / f"{stage.name}.safetensors"
        done = _restore(path, model, optimiser) if path.exists() else 0
        bar = self.progress.add_task(stage.name, total=stage.steps, completed=done)
        saved_s, recent = time.monotonic(), []
        model.train()
        for step in range(done, stage.steps):
            rng = np.random.default_rng([self.seed, step])
            torch.manual_seed(hash((self.seed, step)))  # So that a resumed run draws what it would have.
            optimiser.param_groups[0]["lr"] = rate = stage.rate * _schedule(step, stage.steps)
            optimiser.zero_grad()
            with Accelerator(self.device, self.half).precision():
                error = loss(rng.choice(training, stage.batch), rng)
            torch.autograd.backward(error)
            optimiser.step()
            self.progress.advance(bar)
            recent.append(error.detach())
            is_last = step + 1 == stage.steps
            if self.curves is not None and ((step + 1) % _STEPS_A_POINT == 0 or is_last):
                unseen = None
                if validation is not None and ((step + 1) % _STEPS_A_VALIDATION == 0 or is_last):
                    model.eval()
                    unseen = self._mean_loss(loss, validation, stage.batch)
                    model.train()
                self.curves.add(Point(stage.name, step + 1, torch.stack(recent).mean().item(), unseen, rate))
                recent.clear()
            if time.monotonic() - saved_s > _SAVE_EVERY_S or is_last:
                if self.curves is not None:
                    self.curves.save()
                _store(path, model, optimiser, step + 1)
                saved_s = time.monotonic()
        model.eval()
        torch.manual_seed(hash((self.seed, stage.steps)))  # What follows must not depend on the curves.
        if validation is None:
            return math.nan
        seen, unseen = (self._mean_loss(loss, frames, stage.batch) for frames in (training, validation))
        self.progress.console.print(f"{stage.name}: training loss {seen:.4f}, validation loss {unseen:.4f}")
        return unseen

    @torch.no_grad()
    def _mean_loss(self, loss: Loss, frames: Array, batch: int) -> float:
        rng = np.random.default_rng(self.seed)
        return float(
            np.mean([loss(rng.choice(frames, batch), rng).item() for _ in range(_VALIDATION_BATCHES)])
        )


def _schedule(step: int, steps: int) -> float:
    """A short warm-up, then a cosine down to zero."""
    return min(1.0, (step + 1) / (0.02 * steps + 1)) * (1 + math.cos(math.pi * step / steps)) / 2


def _store(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, done: int) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{index}/{name}": tensor for name, tensor in state.items()}
    tensors["done"] = torch.tensor(done)
    write_atomically(
        path, safetensors.torch.save({name: t.cpu().contiguous() for name, t in tensors.items()})
    )


def _restore(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer) -> int:
    tensors = safetensors.torch.load_file(path)
    model.load_state_dict({name: tensors[f"model/{name}"] for name in model.state_dict()})
    saved = optimiser.state_dict()
    for key, tensor in tensors.items():
        if key.startswith("optimiser/"):
            _, index, name = key.split("/")
            saved["state"].setdefault(int(index), {})[name] = tensor
    optimiser.load_state_dict(saved)
    return int(tensors["done"])
