"""The flow network as a `Policy`, with every way of joining the chunk that is being executed."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
from msgspec.structs import replace

from policyloop.policies.flow import card
from policyloop.policies.flow.onnx_sampler import Inputs, OnnxSampler
from policyloop.policies.shipped import locate
from policyloop.robot.errors import ConfigError, PolicyFault, setting
from policyloop.robot.policy import Policy, Request
from policyloop.robot.spec import Array, require_positive

if TYPE_CHECKING:
    from policyloop.policies.flow.torch_sampler import TorchSampler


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
        suits_onnx = device == "cpu" and not half
        if engine == "onnx" and not suits_onnx:
            raise ConfigError(
                f"{setting('policy.engine', 'onnx')} runs on the CPU, at full precision. Leave it out."
            )
        self._stored = stored = card.read(locate(path, task, card.CARD, "policy.path"))
        self._torch_options = steps, device, half
        self._sampler: OnnxSampler | TorchSampler = (
            OnnxSampler(stored, steps, lambda: self._torch.export())
            if suits_onnx and engine != "torch"
            else self._torch
        )
        methods: tuple[str, ...] = ("rtc", "prefix", "stream", "guided")
        if self._sampler.state_to_action.any(0).all():  # Only then does a state tell the last action.
            methods += ("future_state",)
        self.spec = replace(stored.spec, methods=methods, max_image_age=stored.shape.max_image_age)

    @cached_property
    def _torch(self) -> "TorchSampler":
        """Importing PyTorch takes longer than all else, and most evaluations never need it."""
        from policyloop.policies.flow.torch_sampler import TorchSampler

        return TorchSampler(self._stored, *self._torch_options)

    def plan(self, request: Request) -> Array:
        return self.plan_batch([request])[0]

    def plan_batch(self, requests: Sequence[Request]) -> list[Array]:
        if any(request.realtime for request in requests):
            _ = self._torch  # An arm must wait for that in its warm-up, and not in mid-motion.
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
            actions = (
                self._torch.sample_alone(request, each) if _is_guided_or_streamed(request) else next(sampled)
            )
            chunks.append(np.concatenate([prefix, actions])[: self.spec.chunk_rows])
        return chunks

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
        newest, state, delay, most = request.history[-1], request.state, len(fixed), self.spec.max_delay or 1
        if request.method == "future_state":
            # The predicted joints are the hand-over, and the measured ones belong with the images.
            fixed, state, delay = (
                state[None] @ self._sampler.state_to_action,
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


def _is_guided_or_streamed(request: Request) -> bool:
    inpaints = request.method == "rtc" and request.committed is not None
    return inpaints or request.method == "stream" or "guide_rate" in request.options


def _stacked(inputs: Sequence[Inputs]) -> Inputs:
    return inputs[0] if len(inputs) == 1 else Inputs(*map(np.concatenate, zip(*inputs, strict=True)))
