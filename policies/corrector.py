"""The residual corrector's network."""

import torch
from torch import Tensor, nn

from policyloop.policies.flow.network import state_to_action
from policyloop.policies.layers import ResidualMlp, Standardise
from policyloop.robot.spec import PolicySpec


class CorrectorHead(nn.Module):
    """Untrained, it corrects nothing. Trained, it never exceeds `bounds`."""

    state_to_action: Tensor
    bounds: Tensor

    def __init__(self, spec: PolicySpec, features: int, bounds: Tensor) -> None:
        super().__init__()
        inputs = len(spec.history) * (features + len(spec.state)) + len(spec.action)
        self.inputs = Standardise(inputs)
        self.body = ResidualMlp(inputs, len(spec.action), width=192, blocks=2)
        self.register_buffer("state_to_action", state_to_action(spec), persistent=False)
        self.register_buffer("bounds", bounds)

    def describe(self, features: Tensor, states: Tensor, planned: Tensor) -> Tensor:
        """The newest frame, how older ones differ from it, and where the plan would take the joints."""
        frames = torch.cat([features, states], 2)
        changes = (frames[:, :-1] - frames[:, -1:]).flatten(1)
        return torch.cat([frames[:, -1], changes, planned - states[:, -1] @ self.state_to_action], 1)

    def forward(self, features: Tensor, states: Tensor, planned: Tensor) -> Tensor:
        raw: Tensor = self.body(self.inputs(self.describe(features, states, planned)))
        return self.bounds * torch.tanh(raw / 4)
