"""The flow policy's network.

Flow time runs from 0 (noise) to 1 (data), one value a row, and the head predicts the clean rows.
It plans the rows that follow the hand-over, the last action already committed, as offsets from that
action. So a chunk joins its predecessor by construction, whatever the delay.
"""

from dataclasses import dataclass

import torch
from msgspec import Struct
from torch import Tensor, nn

from policyloop.policies.networks import KeypointEncoder, ResidualMlp, Standardise, state_to_action
from policyloop.robot.spec import PolicySpec


class Shape(Struct, frozen=True):
    width: int = 384
    blocks: int = 3
    max_image_age: int = 20
    """The stalest images, in ticks, that it is trained to use."""


@dataclass(frozen=True)
class Situation:
    """A batch of what the head plans from, in the dataset's units. Features are the encoder's."""

    features: Tensor
    """(batch, history, feature)"""
    past_states: Tensor
    """(batch, history, state), taken with those images."""
    state: Tensor
    """(batch, state), `image_age` ticks after the newest image."""
    image_age: Tensor
    delay: Tensor
    """Ticks from `state` to the first row to plan."""
    committed: Tensor
    """(batch, max_delay, action), ending with the hand-over. Rows before the last `known` are ignored."""
    known: Tensor


class FlowNetwork(nn.Module):
    state_to_action: Tensor
    anchored: Tensor

    def __init__(self, spec: PolicySpec, shape: Shape) -> None:
        super().__init__()
        self.spec, self.shape = spec, shape
        self.max_delay = spec.max_delay or 1
        states, actions, frames = len(spec.state), len(spec.action), len(spec.history)
        self.encoder = KeypointEncoder(len(spec.cameras), spec.cameras[0].height)
        self.states = Standardise(states)
        self.actions = Standardise(actions)
        self.rows = Standardise(spec.chunk_rows, actions)
        self.changes = Standardise(frames - 1, self.encoder.size + states)
        context = frames * (self.encoder.size + states) + states + (self.max_delay + 2) * actions + 4
        rows = spec.chunk_rows
        self.head = ResidualMlp(context + rows * (actions + 1), rows * actions, shape.width, shape.blocks)
        self.register_buffer("state_to_action", state_to_action(spec), persistent=False)
        arm = torch.tensor([not channel.is_gripper for channel in spec.action])
        self.register_buffer("anchored", self.state_to_action.sum(0) * arm, persistent=False)

    def hand_over(self, situation: Situation) -> Tensor:
        """The action that the planned rows follow: the last one committed, or else the measured pose."""
        measured = situation.state @ self.state_to_action
        return torch.where(situation.known[:, None] > 0, situation.committed[:, -1], measured)

    def anchor(self, situation: Situation) -> Tensor:
        """(batch, 1, action): what rows are offsets from. Zero for grippers and for increments."""
        return (self.hand_over(situation) * self.anchored)[:, None]

    def normalise(self, rows: Tensor, situation: Situation) -> Tensor:
        """Rows from the hand-over on, in the space where the flow runs."""
        count = rows.shape[1]
        return (rows - self.anchor(situation) - self.rows.mean[:count]) / self.rows.spread[:count]

    def denormalise(self, rows: Tensor, situation: Situation) -> Tensor:
        return self.rows.undo(rows) + self.anchor(situation)

    def frames(self, situation: Situation) -> tuple[Tensor, Tensor]:
        """The newest frame, and how each older one differs from it."""
        frames = torch.cat([situation.features, self.states(situation.past_states)], 2)
        return frames[:, -1], frames[:, :-1] - frames[:, -1:]

    def context(self, situation: Situation) -> Tensor:
        newest, changes = self.frames(situation)
        hand_over = self.hand_over(situation)
        reach = self.rows.spread[min(self.max_delay, self.spec.chunk_rows) // 2]
        slots = torch.arange(self.max_delay, 0, -1, device=hand_over.device)
        path = (situation.committed - hand_over[:, None]) * (slots <= situation.known[:, None])[..., None]
        timing = [
            situation.delay / self.max_delay * 2,
            situation.known / self.max_delay * 2,
            situation.known.clamp(max=1),
            situation.image_age / self.shape.max_image_age * 2,
        ]
        parts = [
            newest,
            self.changes(changes).flatten(1),
            self.states(situation.state),
            self.actions(hand_over),
            (hand_over - situation.state @ self.state_to_action) / reach,
            (path / reach).flatten(1),
            torch.stack(timing, 1),
        ]
        return torch.cat(parts, 1)

    def clean(self, context: Tensor, noisy: Tensor, times: Tensor) -> Tensor:
        """The estimate of the clean rows, from (batch, row, action) noisy ones at (batch, row) times."""
        time = times[..., None]
        # The best guess from the noisy rows alone. It hides pure noise, which could only distract.
        guess = noisy * time / (time**2 + (1 - time) ** 2)
        estimate: Tensor = self.head(torch.cat([context, guess.flatten(1), times], 1))
        return estimate.view_as(noisy)


def staggered_times(delay: Tensor, rows: int) -> Tensor:
    """(batch, rows) flow times that fall from nearly clean to noise, as in πR² (arXiv 2607.26055)."""
    ramp = (rows - 2 * delay[:, None]).clamp(min=1)
    return (1 - (torch.arange(rows, device=delay.device) + 0.5) / ramp).clamp(min=0)
