"""The flow network as a `Policy`, with every way of joining the plan that is playing."""

from functools import partial

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from policies.devices import pick_device
from policies.flow import checkpoint, guidance, stream
from policies.flow.network import Situation
from policies.shipped import locate
from robot.errors import PolicyFault
from robot.policy import Policy, Request
from robot.spec import Array, require_positive


class FlowPolicy(Policy):
    def __init__(self, path: str | None = None, task: str = "", steps: int = 4, device: str = "cpu") -> None:
        require_positive("policy.steps", steps)
        self._steps = steps
        self._device = pick_device(device)
        network = checkpoint.load(locate(path, task, checkpoint.CARD, "policy.path"))
        self._network = network.to(self._device).requires_grad_(False)
        methods: tuple[str, ...] = ("rtc", "prefix", "stream", "guided")
        if network.state_to_action.any(0).all():  # Only then does a state tell the last action.
            methods += ("future_state",)
        self.spec = replace(network.spec, methods=methods, max_image_age=network.shape.max_image_age)
        # The network is too small to gain from threads, and one thread sums in the same order everywhere.
        torch.set_num_threads(1)

    @torch.no_grad()
    def plan(self, request: Request) -> Array:
        follows_on = request.method in ("prefix", "stream") and request.committed is not None
        fixed = self._tensor(request.committed if follows_on else np.zeros((0, len(self.spec.action))))
        fixed = fixed[: request.delay]
        situation = self._situation(request, fixed)
        noise = self._tensor(request.rng().standard_normal((1, self.spec.chunk_rows, len(self.spec.action))))
        planner = self._streamed if request.method == "stream" else self._sampled
        rows = planner(request, situation, noise)[0]
        return torch.cat([fixed, rows])[: self.spec.chunk_rows].cpu().numpy()

    def _sampled(self, request: Request, situation: Situation, noise: Tensor) -> Tensor:
        network, context = self._network, self._network.context(situation)

        def denoise(noisy: Tensor, time: float) -> Tensor:
            return network.clean(context, noisy, torch.full_like(noisy[..., 0], time))

        rows = guidance.sample(denoise, noise, self._steps, self._guide(request, situation))
        return network.denormalise(rows, situation)

    def _streamed(self, request: Request, situation: Situation, noise: Tensor) -> Tensor:
        network, buffer = self._network, request.memory.get("buffer")
        if buffer is None or "elapsed" not in request.options:
            rows = self._sampled(request, situation, noise)
        else:
            kept = slice(max(0, int(request.options["elapsed"]) + request.delay - buffer.first), None)
            denoise = partial(network.clean, network.context(situation))
            clean = network.normalise(buffer.clean[:, kept], situation)
            clean, noise = stream.advance(denoise, clean, buffer.noise[:, kept], noise, request.delay)
            rows = network.denormalise(clean, situation)
        request.memory["buffer"] = stream.Buffer(rows, noise, request.delay)
        return rows

    def _guide(self, request: Request, situation: Situation) -> guidance.Guide | None:
        options, rows = request.options, self.spec.chunk_rows
        if request.method == "rtc" and request.committed is not None:
            old = self._network.normalise(self._tensor([request.committed[:rows]]), situation)
            mask = guidance.prefix_mask(str(options["mask"]), request.delay, old.shape[1], rows)
            padded = torch.nn.functional.pad(old, (0, 0, 0, rows - old.shape[1]))
            full = options["jacobian"] == "full"
            return guidance.inpainting(padded, mask.to(self._device), float(options["max_weight"]), full)
        if "guide_rate" in options:
            actions, changes, wanted = (
                self._tensor(options[f"guide_{key}"]) for key in ("actions", "changes", "wanted")
            )
            first_rows = self._network.normalise(actions[:, None], situation)[:, 0]
            return guidance.corrective(first_rows, changes, wanted, float(options["guide_rate"]))
        return None

    def _situation(self, request: Request, fixed: Tensor) -> Situation:
        newest, state, delay = request.history[-1], self._tensor([request.state]), len(fixed)
        if request.method == "future_state":
            # The predicted joints are the hand-over, and the measured ones belong with the images.
            fixed, state = state @ self._network.state_to_action, self._tensor([newest.state])
            delay = request.tick - newest.tick
        if delay > self._network.max_delay:
            raise PolicyFault(
                f"This policy follows on from at most {self._network.max_delay} rows, not {delay}."
            )
        return Situation(
            features=self._features(request),
            past_states=self._tensor([[frame.state for frame in request.history]]),
            state=state,
            image_age=self._tensor([request.tick - newest.tick if request.method == "stream" else 0]),
            delay=self._tensor([delay]),
            committed=torch.nn.functional.pad(fixed, (0, 0, self._network.max_delay - len(fixed), 0))[None],
            known=self._tensor([len(fixed)]),
        )

    def _features(self, request: Request) -> Tensor:
        if request.images:
            images = [
                [frame.images[camera.name] for camera in self.spec.cameras] for frame in request.history
            ]
            request.memory["features"] = self._network.encoder(
                torch.as_tensor(np.array(images), device=self._device)
            )
        if "features" not in request.memory:
            raise PolicyFault("The request has no images, and no earlier one of this episode had any.")
        features: Tensor = request.memory["features"]
        return features[None]

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(np.array(values, np.float32), device=self._device)
