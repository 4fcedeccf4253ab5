"""The flow network in PyTorch: on any device, guided or streamed, and as the source of its export."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from policyloop.policies.devices import Accelerator, pick_device
from policyloop.policies.flow import checkpoint, sampling
from policyloop.policies.flow.card import Stored
from policyloop.policies.flow.network import Condition, FlowNetwork
from policyloop.policies.flow.onnx_sampler import Export, Inputs
from policyloop.policies.networks import to_onnx
from policyloop.robot.policy import Request
from policyloop.robot.spec import Array


class _Unguided(nn.Module):
    """Every step of `sample` without a guide, as one graph."""

    def __init__(self, network: FlowNetwork, steps: int) -> None:
        super().__init__()
        self.network, self.steps = network, steps

    def forward(self, *inputs: Tensor) -> Tensor:
        condition, chunk = Condition(*inputs[:-1]), inputs[-1]
        context = self.network.context(condition)
        for step in range(self.steps):
            time = step / self.steps
            clean = self.network.clean(context, chunk, torch.full_like(chunk[..., 0], time))
            chunk = chunk + (clean - chunk) / (1 - time) / self.steps
        return self.network.denormalise(chunk, condition)


class TorchSampler:
    def __init__(self, stored: Stored, steps: int, device: str, half: bool) -> None:
        self._accelerator, self._steps = Accelerator(pick_device(device), half), steps
        network = checkpoint.build(stored)
        self.state_to_action: Array = network.state_to_action.numpy()
        self._network = network.to(self._accelerator.device).requires_grad_(False)
        self._unguided = _Unguided(network, steps)
        # The network is too small to gain from threads, and one thread sums in the same order everywhere.
        torch.set_num_threads(1)

    def encode(self, images: Array) -> Array:
        """(batch, camera, height, width, 3) to (batch, feature)."""
        return self._run(self._network.encoder, images)

    def sample(self, inputs: Inputs) -> Array:
        """(batch, step, action), in the dataset's units."""
        return self._run(self._unguided, *inputs)

    def export(self) -> Export:
        network, spec, encoder = self._network, self._network.spec, None
        frames, states, actions = len(spec.history), len(spec.state), len(spec.action)
        shapes = [(frames, network.encoder.size), (frames, states), (states,), (), ()]
        shapes += [(network.max_delay, actions), (), (spec.chunk_rows, actions)]
        example = {name: torch.zeros(1, *shape) for name, shape in zip(Inputs._fields, shapes, strict=True)}
        if spec.cameras:
            size = spec.cameras[0].height, spec.cameras[0].width
            images = torch.zeros(1, len(spec.cameras), *size, 3, dtype=torch.uint8)
            encoder = to_onnx(network.encoder, {"images": images})
        return Export(encoder, to_onnx(self._unguided, example), self.state_to_action.tolist())

    @torch.no_grad()
    def sample_alone(self, request: Request, inputs: Inputs) -> Array:
        *known, noise = map(self._tensor, inputs)
        sample = self._streamed if request.method == "stream" else self._sampled
        return sample(request, Condition(*known), noise)[0].cpu().numpy()

    def _sampled(self, request: Request, condition: Condition, noise: Tensor) -> Tensor:
        network, context = self._network, self._network.context(condition)

        def denoise(noisy: Tensor, time: float) -> Tensor:
            return network.clean(context, noisy, torch.full_like(noisy[..., 0], time))

        actions = sampling.sample(denoise, noise, self._steps, self._guide(request, condition))
        return network.denormalise(actions, condition)

    def _streamed(self, request: Request, condition: Condition, noise: Tensor) -> Tensor:
        network, buffer = self._network, request.memory.get("buffer")
        if buffer is None or "elapsed" not in request.options:
            actions = self._sampled(request, condition, noise)
        else:
            kept = slice(max(0, int(request.options["elapsed"]) + request.delay - buffer.first), None)
            denoise = partial(network.clean, network.context(condition))
            clean = network.normalise(buffer.clean[:, kept], condition)
            clean, noise = sampling.advance_stream(
                denoise, clean, buffer.noise[:, kept], noise, request.delay
            )
            actions = network.denormalise(clean, condition)
        request.memory["buffer"] = sampling.StreamBuffer(actions, noise, request.delay)
        return actions

    def _guide(self, request: Request, condition: Condition) -> sampling.Guide | None:
        options, length = request.options, self._network.spec.chunk_rows
        if request.method == "rtc" and request.committed is not None:
            old = self._network.normalise(self._tensor([request.committed[:length]]), condition)
            mask = sampling.prefix_mask(str(options["mask"]), request.delay, old.shape[1], length)
            padded = torch.nn.functional.pad(old, (0, 0, 0, length - old.shape[1]))
            full = options["jacobian"] == "full"
            return sampling.inpainting(padded, mask.to(old.device), float(options["max_weight"]), full)
        if "guide_rate" in options:
            actions, changes, wanted = (
                self._tensor(options[f"guide_{key}"]) for key in ("actions", "changes", "wanted")
            )
            first_actions = self._network.normalise(actions[:, None], condition)[:, 0]
            return sampling.corrective(first_actions, changes, wanted, float(options["guide_rate"]))
        return None

    @torch.no_grad()
    def _run(self, model: nn.Module, *arrays: Array) -> Array:
        with self._accelerator.precision():
            return np.asarray(model(*map(self._accelerator.tensor, arrays)).float().cpu())

    def _tensor(self, values: object) -> Tensor:
        return self._accelerator.tensor(np.array(values, np.float32))
