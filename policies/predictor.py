"""The monitor's predictor: where image features will be after a few actions, and how sure that is."""

import torch
from torch import Tensor, nn

from policyloop.policies.flow.network import state_to_action
from policyloop.policies.layers import ResidualMlp, Standardise
from policyloop.robot.spec import PolicySpec

_MIN_SPREAD = 0.4
"""As a share of a feature's usual change. With less, the predictor is so sure of a still scene that its own
small errors raise alarms whenever the arm stalls."""


class Predictor(nn.Module):
    state_to_action: Tensor

    def __init__(self, spec: PolicySpec, features: int) -> None:
        super().__init__()
        self.features = Standardise(features)
        self.states = Standardise(len(spec.state))
        self.motions = Standardise(spec.chunk_rows, len(spec.action))
        self.changes = Standardise(features)
        inputs = features + len(spec.state) + spec.chunk_rows * len(spec.action)
        self.body = ResidualMlp(inputs, 2 * features, width=192, blocks=2)
        self.register_buffer("state_to_action", state_to_action(spec), persistent=False)

    def fit_scales(self, features: Tensor, state: Tensor, actions: Tensor, later: Tensor) -> None:
        self.features.fit(features)
        self.states.fit(state)
        self.motions.fit(self._motion(state, actions))
        self.changes.fit(later - features)

    def forward(self, features: Tensor, state: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        motion = self.motions(self._motion(state, actions)).flatten(1)
        inputs = torch.cat([self.features(features), self.states(state), motion], 1)
        change, doubt = self.body(inputs).chunk(2, 1)
        spread = (nn.functional.softplus(doubt) + _MIN_SPREAD) * self.changes.spread
        return features + self.changes.undo(change), spread

    def _motion(self, state: Tensor, actions: Tensor) -> Tensor:
        return actions - (state @ self.state_to_action)[:, None]
