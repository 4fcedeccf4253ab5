"""The flow network as a `Policy`, with every way of joining the chunk that is being executed."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from policyloop.policies.devices import Accelerator, pick_device
from policyloop.policies.flow import checkpoint, sampling
from policyloop.policies.flow.network import Condition
from policyloop.policies.flow.sampling import Inputs
from policyloop.policies.shipped import locate
from policyloop.robot.errors import ConfigError, PolicyFault, setting
from policyloop.robot.policy import Policy, Request
from policyloop.robot.spec import Array, require_positive


class FlowPolicy(Policy):
    """The checkpoint at `path`, or else the one shipped for `task`, sampled in `steps` Euler steps.

    Guided and streamed chunks always run in PyTorch, at full precision, one at a time.
    """

    max_batch = 32

    def __init__(
        self,
        path: str | None = None,
        task: str = "",
        steps: int = 4,
        device: str = "cpu",
        half: bool = False,
        engine: Literal["onnx", "torch"] | None = None,
    ) -> None:
        require_positive(setting("policy.steps"), steps)
        self._steps = steps
        self._accelerator = Accelerator(pick_device(device), half)
        suits_onnx = device == "cpu" and not half
        if engine == "onnx" and not suits_onnx:
            raise ConfigError(
                f"{setting('policy.engine', 'onnx')} runs on the CPU, at full precision. Leave it out."
            )
        network = checkpoint.load(locate(path, task, checkpoint.CARD, "policy.path"))
        self._state_to_action = network.state_to_action.numpy()
        self._network = network.to(self._accelerator.device).requires_grad_(False)
        methods: tuple[str, ...] = ("rtc", "prefix", "stream", "guided")
        if network.state_to_action.any(0).all():  # Only then does a state tell the last action.
            methods += ("future_state",)
        self.spec = replace(network.spec, methods=methods, max_image_age=network.shape.max_image_age)
        # The network is too small to gain from threads, and one thread sums in the same order everywhere.
        torch.set_num_threads(1)
        self._sampler = (
            sampling.OnnxSampler(network, steps)
            if suits_onnx and engine != "torch"
            else sampling.TorchSampler(network, steps, self._accelerator)
        )

    def plan(self, request: Request) -> Array:
        return self.plan_batch([request])[0]

    def plan_batch(self, requests: Sequence[Request]) -> list[Array]:
        self._encode([request for request in requests if request.images and self.spec.cameras])
        prefixes = [self._prefix(request) for request in requests]
        inputs = list(map(self._inputs, requests, prefixes))
        plain = [
            each
            for each, request in zip(inputs, requests, strict=True)
            if not _is_guided_or_streamed(request)
        ]
        sampled = iter(self._sampler.sample(_stacked(plain)) if plain else ())
        chunks = []
        for request, prefix, each in zip(requests, prefixes, inputs, strict=True):
            actions = self._sample_alone(request, each) if _is_guided_or_streamed(request) else next(sampled)
            chunks.append(np.concatenate([prefix, actions])[: self.spec.chunk_rows])
        return chunks

    @torch.no_grad()
    def _sample_alone(self, request: Request, inputs: Inputs) -> Array:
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
        options, length = request.options, self.spec.chunk_rows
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

    def _prefix(self, request: Request) -> Array:
        """The actions that the chunk must begin with."""
        if request.method in ("prefix", "stream") and request.committed is not None:
            return np.asarray(request.committed[: request.delay], np.float32)
        return np.zeros((0, len(self.spec.action)), np.float32)

    def _encode(self, requests: Sequence[Request]) -> None:
        frames = [frame for request in requests for frame in request.history]
        if frames:
            images = np.array(
                [[frame.images[camera.name] for camera in self.spec.cameras] for frame in frames]
            )
            features = self._sampler.encode(images).reshape(len(requests), len(self.spec.history), -1)
            for request, own in zip(requests, features, strict=True):
                request.memory["features"] = own

    def _inputs(self, request: Request, fixed: Array) -> Inputs:
        newest, state, delay, most = request.history[-1], request.state, len(fixed), self._network.max_delay
        if request.method == "future_state":
            # The predicted joints are the hand-over, and the measured ones belong with the images.
            fixed, state, delay = (
                state[None] @ self._state_to_action,
                newest.state,
                request.tick - newest.tick,
            )
        if delay > most:
            raise PolicyFault(f"This policy follows on from at most {most} actions, not {delay}.")
        if not self.spec.cameras:
            request.memory["features"] = np.zeros((len(self.spec.history), 0))
        elif "features" not in request.memory:
            raise PolicyFault("The request has no images, and no earlier one of this episode had any.")
        committed = np.zeros((most, len(self.spec.action)))
        committed[most - len(fixed) :] = fixed
        values = (
            request.memory["features"],
            [frame.state for frame in request.history],
            state,
            request.tick - newest.tick if request.method == "stream" else 0,
            delay,
            committed,
            len(fixed),
            request.rng().standard_normal((self.spec.chunk_rows, len(self.spec.action))),
        )
        return Inputs(*(np.asarray(value, np.float32)[None] for value in values))

    def _tensor(self, values: object) -> Tensor:
        return self._accelerator.tensor(np.array(values, np.float32))


def _is_guided_or_streamed(request: Request) -> bool:
    inpaints = request.method == "rtc" and request.committed is not None
    return inpaints or request.method == "stream" or "guide_rate" in request.options


def _stacked(inputs: Sequence[Inputs]) -> Inputs:
    return inputs[0] if len(inputs) == 1 else Inputs(*map(np.concatenate, zip(*inputs, strict=True)))
