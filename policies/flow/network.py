"""The flow policy's network.

Flow time runs from 0 (noise) to 1 (data), one value for each action, and the head predicts the clean chunk.
It predicts the actions that follow the hand-over, the last one already committed, as offsets from that
action. So a chunk joins its predecessor by construction, whatever the delay.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from policyloop.policies.flow.card import Shape as Shape
from policyloop.policies.networks import KeypointEncoder, ResidualMlp, Standardise, state_to_action
from policyloop.robot.spec import PolicySpec


@dataclass(frozen=True)
class Condition:
    """A batch of what the head is conditioned on, in the dataset's units. Features are the encoder's."""

    features: Tensor
    """(batch, history, feature)"""
    past_states: Tensor
    """(batch, history, state), taken with those images."""
    state: Tensor
    """(batch, state), `image_age` ticks after the newest image."""
    image_age: Tensor
    delay: Tensor
    """Ticks from `state` to the first action to predict."""
    committed: Tensor
    """(batch, max_delay, action), ending with the hand-over. Only the last `known` actions are read."""
    known: Tensor


class FlowNetwork(nn.Module):
    state_to_action: Tensor
    anchored: Tensor

    def __init__(self, spec: PolicySpec, shape: Shape) -> None:
        super().__init__()
        self.spec, self.shape = spec, shape
        self.max_delay = spec.max_delay or 1
        states, actions, frames = len(spec.state), len(spec.action), len(spec.history)
        self.encoder = KeypointEncoder(len(spec.cameras), spec.cameras[0].height if spec.cameras else 0)
        self.states = Standardise(states)
        self.actions = Standardise(actions)
        self.rows = Standardise(spec.chunk_rows, actions)  # Of a chunk. Checkpoints store this name.
        self.changes = Standardise(frames - 1, self.encoder.size + states)
        context = frames * (self.encoder.size + states) + states + (self.max_delay + 2) * actions + 4
        length = spec.chunk_rows
        self.head = ResidualMlp(context + length * (actions + 1), length * actions, shape.width, shape.blocks)
        self.register_buffer("state_to_action", state_to_action(spec), persistent=False)
        arm = torch.tensor([not channel.is_gripper for channel in spec.action])
        self.register_buffer("anchored", self.state_to_action.sum(0) * arm, persistent=False)

    def hand_over(self, condition: Condition) -> Tensor:
        """The action that the predicted ones follow: the last one committed, or else the measured pose."""
        measured = condition.state @ self.state_to_action
        return torch.where(condition.known[:, None] > 0, condition.committed[:, -1], measured)

    def anchor(self, condition: Condition) -> Tensor:
        """(batch, 1, action): what actions are offsets from. Zero for grippers and for increments."""
        return (self.hand_over(condition) * self.anchored)[:, None]

    def normalise(self, chunk: Tensor, condition: Condition) -> Tensor:
        """Actions from the hand-over on, in the space where the flow runs."""
        count = chunk.shape[1]
        return (chunk - self.anchor(condition) - self.rows.mean[:count]) / self.rows.spread[:count]

    def denormalise(self, chunk: Tensor, condition: Condition) -> Tensor:
        return self.rows.undo(chunk) + self.anchor(condition)

    def frames(self, condition: Condition) -> tuple[Tensor, Tensor]:
        """The newest frame, and how each older one differs from it."""
        frames = torch.cat([condition.features, self.states(condition.past_states)], 2)
        return frames[:, -1], frames[:, :-1] - frames[:, -1:]

    def context(self, condition: Condition) -> Tensor:
        newest, changes = self.frames(condition)
        hand_over = self.hand_over(condition)
        reach = self.rows.spread[min(self.max_delay, self.spec.chunk_rows) // 2]
        slots = torch.arange(self.max_delay, 0, -1, device=hand_over.device)
        path = (condition.committed - hand_over[:, None]) * (slots <= condition.known[:, None])[..., None]
        timing = [
            condition.delay / self.max_delay * 2,
            condition.known / self.max_delay * 2,
            condition.known.clamp(max=1),
            condition.image_age / self.shape.max_image_age * 2,
        ]
        parts = [
            newest,
            self.changes(changes).flatten(1),
            self.states(condition.state),
            self.actions(hand_over),
            (hand_over - condition.state @ self.state_to_action) / reach,
            (path / reach).flatten(1),
            torch.stack(timing, 1),
        ]
        return torch.cat(parts, 1)

    def clean(self, context: Tensor, noisy: Tensor, times: Tensor) -> Tensor:
        """The estimate of the clean chunk, from a (batch, step, action) noisy one at (batch, step) times."""
        time = times[..., None]
        # The best guess from the noisy chunk alone. It hides pure noise, which could only distract.
        guess = noisy * time / (time**2 + (1 - time) ** 2)
        estimate: Tensor = self.head(torch.cat([context, guess.flatten(1), times], 1))
        return estimate.view_as(noisy)


def staggered_times(delay: Tensor, length: int) -> Tensor:
    """(batch, length) flow times that fall from nearly clean to noise, as in πR² (arXiv 2607.26055)."""
    ramp = (length - 2 * delay[:, None]).clamp(min=1)
    return (1 - (torch.arange(length, device=delay.device) + 0.5) / ramp).clamp(min=0)
