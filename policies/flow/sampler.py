"""The flow policy's network calls: in PyTorch, or on a CPU in ONNX Runtime, which is faster."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from policyloop.policies.devices import Accelerator
from policyloop.policies.export import to_onnx
from policyloop.policies.flow.network import FlowNetwork, Situation
from policyloop.robot.control.onnx_graph import OnnxGraph
from policyloop.robot.spec import Array


class Inputs(NamedTuple):
    """The fields of a `Situation`, and the noise to start from, as float32 arrays with a batch axis."""

    features: Array
    past_states: Array
    state: Array
    image_age: Array
    delay: Array
    committed: Array
    known: Array
    noise: Array


class _Unguided(nn.Module):
    """Every step of `guidance.sample` without a guide, as one graph."""

    def __init__(self, network: FlowNetwork, steps: int) -> None:
        super().__init__()
        self.network, self.steps = network, steps

    def forward(self, *inputs: Tensor) -> Tensor:
        situation, rows = Situation(*inputs[:-1]), inputs[-1]
        context = self.network.context(situation)
        for step in range(self.steps):
            time = step / self.steps
            clean = self.network.clean(context, rows, torch.full_like(rows[..., 0], time))
            rows = rows + (clean - rows) / (1 - time) / self.steps
        return self.network.denormalise(rows, situation)


class TorchSampler:
    def __init__(self, network: FlowNetwork, steps: int, accelerator: Accelerator) -> None:
        self._encoder, self._unguided, self._accelerator = (
            network.encoder,
            _Unguided(network, steps),
            accelerator,
        )

    def encode(self, images: Array) -> Array:
        """(batch, camera, height, width, 3) to (batch, feature)."""
        return self._run(self._encoder, images)

    def sample(self, inputs: Inputs) -> Array:
        """(batch, row, action), in the dataset's units."""
        return self._run(self._unguided, *inputs)

    @torch.no_grad()
    def _run(self, model: nn.Module, *arrays: Array) -> Array:
        with self._accelerator.precision():
            return np.asarray(model(*map(self._accelerator.tensor, arrays)).float().cpu())


class OnnxSampler:
    """Exports the network as it loads, so that a checkpoint holds its weights only once."""

    def __init__(self, network: FlowNetwork, steps: int) -> None:
        spec = network.spec
        frames, states, actions = len(spec.history), len(spec.state), len(spec.action)
        shapes = [(frames, network.encoder.size), (frames, states), (states,), (), ()]
        shapes += [(network.max_delay, actions), (), (spec.chunk_rows, actions)]
        example = {name: torch.zeros(1, *shape) for name, shape in zip(Inputs._fields, shapes, strict=True)}
        self._unguided = OnnxGraph(to_onnx(_Unguided(network, steps), example))
        size = spec.cameras[0].height, spec.cameras[0].width
        images = torch.zeros(1, len(spec.cameras), *size, 3, dtype=torch.uint8)
        self._encoder = OnnxGraph(to_onnx(network.encoder, {"images": images}))

    def encode(self, images: Array) -> Array:
        return self._encoder(images)[0]

    def sample(self, inputs: Inputs) -> Array:
        return self._unguided(*inputs)[0]
