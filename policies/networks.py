"""The small networks of the policy, the monitor and the corrector, and their export to ONNX."""

import io
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from policyloop.robot.files import write_atomically
from policyloop.robot.spec import PolicySpec, names

_KEYPOINTS = 16
_CHANNELS = 32
_STRIDE = 4

_MIN_SPREAD = 0.4
"""As a share of a feature's usual change. With less, the predictor is so sure of a still scene that its own
small errors raise alarms whenever the arm stalls."""


class Standardise(nn.Module):
    """Maps values to zero mean and unit spread, by figures fitted once and stored with the weights."""

    mean: Tensor
    spread: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("spread", torch.ones(shape))

    def fit(self, samples: Tensor, min_spread: Tensor | float = 1e-4) -> None:
        self.mean.copy_(samples.mean(0))
        self.spread.copy_(samples.std(0, correction=0).clamp(min=min_spread))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.spread

    def undo(self, values: Tensor) -> Tensor:
        return values * self.spread + self.mean


class ResidualMlp(nn.Module):
    """Starts out as the zero function."""

    def __init__(self, inputs: int, outputs: int, width: int, blocks: int) -> None:
        super().__init__()
        self.enter = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(blocks)
        )
        self.leave = nn.Linear(width, outputs)
        nn.init.zeros_(self.leave.weight)
        nn.init.zeros_(self.leave.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden: Tensor = self.enter(inputs)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        outputs: Tensor = self.leave(hidden)
        return outputs


def state_to_action(spec: PolicySpec) -> Tensor:
    """The matrix that copies each measured joint to the position target of the same name."""
    matrix = torch.zeros(len(spec.state), len(spec.action))
    for column, channel in enumerate(spec.action):
        if channel.name in names(spec.state) and not spec.increment_mask[column]:
            matrix[names(spec.state).index(channel.name), column] = 1
    return matrix


class KeypointEncoder(nn.Module):
    """Images to a few keypoints, by spatial softmax (Levine et al., arXiv 1504.00702).

    Each camera has a small network. Each keypoint gives its x, its y and how widely it is spread.
    Without cameras it has no weights and no features, and is not to be called.
    """

    moments: Tensor

    def __init__(self, cameras: int, image_size: int) -> None:
        super().__init__()
        self.size = cameras * _KEYPOINTS * 3
        self.towers = nn.ModuleList(_tower() for _ in range(cameras))
        # Keypoints barely move at first. Standardising them gives the head something to learn from.
        self.standardise = nn.BatchNorm1d(self.size, eps=1e-4) if cameras else nn.Identity()
        axis = torch.linspace(-1, 1, (image_size - 2) // _STRIDE + 1)
        y, x = (grid.flatten() for grid in torch.meshgrid(axis, axis, indexing="ij"))
        self.register_buffer("moments", torch.stack([x, y, x * x + y * y], 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """(batch, camera, height, width, 3) uint8 to (batch, size)."""
        keypoints = [self._keypoints(tower, images[:, index]) for index, tower in enumerate(self.towers)]
        features: Tensor = self.standardise(torch.cat(keypoints, 1))
        return features

    def _keypoints(self, tower: nn.Module, images: Tensor) -> Tensor:
        pixels = images.permute(0, 3, 1, 2).float() / 127.5 - 1
        x, y, square = (tower(pixels).flatten(2).softmax(-1) @ self.moments).unbind(-1)
        return torch.cat([x, y, (square - x * x - y * y + 1e-3).sqrt()], 1)


def _tower() -> nn.Module:
    sharpen = nn.BatchNorm2d(_KEYPOINTS)
    nn.init.constant_(sharpen.weight, 2.0)
    return nn.Sequential(
        nn.Conv2d(3, _CHANNELS, 6, _STRIDE, padding=2),
        nn.ReLU(inplace=True),
        nn.Conv2d(_CHANNELS, _CHANNELS // 2, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(_CHANNELS // 2, _KEYPOINTS, 3, padding=1),
        sharpen,
    )


class Predictor(nn.Module):
    """The monitor's model of where image features will be after a few actions, with its uncertainty."""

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
        change, raw_spread = self.body(inputs).chunk(2, 1)
        spread = (nn.functional.softplus(raw_spread) + _MIN_SPREAD) * self.changes.spread
        return features + self.changes.undo(change), spread

    def _motion(self, state: Tensor, actions: Tensor) -> Tensor:
        return actions - (state @ self.state_to_action)[:, None]


class CorrectorHead(nn.Module):
    """The residual corrector. Untrained, it corrects nothing. Trained, it never exceeds `bounds`."""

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
        """The newest frame, how older ones differ from it, and where `planned` would take the joints."""
        frames = torch.cat([features, states], 2)
        changes = (frames[:, :-1] - frames[:, -1:]).flatten(1)
        return torch.cat([frames[:, -1], changes, planned - states[:, -1] @ self.state_to_action], 1)

    def forward(self, features: Tensor, states: Tensor, planned: Tensor) -> Tensor:
        raw: Tensor = self.body(self.inputs(self.describe(features, states, planned)))
        return self.bounds * torch.tanh(raw / 4)


def export(model: nn.Module, example: dict[str, Tensor], path: Path) -> None:
    write_atomically(path, to_onnx(model, example))


def to_onnx(model: nn.Module, example: dict[str, Tensor]) -> bytes:
    """`model`, moved to the CPU, with named inputs whose first axis may have any length."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but its successor writes source paths into the file.
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # type: ignore[attr-defined]
        torch.onnx.export(
            model.cpu().eval(),
            tuple(tensor.cpu() for tensor in example.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(example),
            dynamic_axes={name: {0: "batch"} for name in example},
            opset_version=17,
            dynamo=False,
        )
    return buffer.getvalue()
