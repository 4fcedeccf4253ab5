"""The flow network as a `Policy`."""

import numpy as np
import torch
from torch import Tensor

from policies.devices import pick_device
from policies.flow import checkpoint
from policies.flow.network import Situation
from policies.shipped import locate
from robot.policy import Policy, Request
from robot.spec import Array, require_positive


class FlowPolicy(Policy):
    def __init__(self, path: str | None = None, task: str = "", steps: int = 4, device: str = "cpu") -> None:
        require_positive("policy.steps", steps)
        self._steps = steps
        self._device = pick_device(device)
        self._network = checkpoint.load(locate(path, task, checkpoint.CARD, "policy.path")).to(self._device)
        self.spec = self._network.spec
        # The network is too small to gain from threads, and one thread sums in the same order everywhere.
        torch.set_num_threads(1)

    @torch.no_grad()
    def plan(self, request: Request) -> Array:
        network = self._network
        images = [[frame.images[camera.name] for camera in self.spec.cameras] for frame in request.history]
        zero = self._tensor([0])
        situation = Situation(
            features=network.encoder(torch.as_tensor(np.array(images), device=self._device))[None],
            past_states=self._tensor([[frame.state for frame in request.history]]),
            state=self._tensor([request.state]),
            image_age=zero,
            delay=zero,
            committed=self._tensor(np.zeros((1, network.max_delay, len(self.spec.action)))),
            known=zero,
        )
        context = network.context(situation)
        rows = self._tensor(request.rng().standard_normal((1, self.spec.chunk_rows, len(self.spec.action))))
        for step in range(self._steps):
            clean = network.clean(context, rows, torch.full_like(rows[..., 0], step / self._steps))
            rows = rows + (clean - rows) / (self._steps - step)
        return network.denormalise(rows, situation)[0].cpu().numpy()

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(np.array(values, np.float32), device=self._device)
