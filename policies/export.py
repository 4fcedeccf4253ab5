"""Exporting a network to ONNX, for the robot's computer."""

import io
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from policyloop.robot.files import write_atomically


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
