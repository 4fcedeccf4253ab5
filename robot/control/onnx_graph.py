"""Running a small exported network on the robot's computer, without torch."""

import os
import re
from pathlib import Path

from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Array

_EXTERNAL_WEIGHTS = re.compile(rb"[\x08\x00]location")
"""The key that names such a file, after the last byte of its length, which protobuf lets one pad."""


class OnnxGraph:
    def __init__(self, source: Path | bytes) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, when the library is first imported.
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # One thread gives the same sums everywhere, and leaves no pool spinning beside the loop.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        try:
            graph = source if isinstance(source, bytes) else source.read_bytes()
            if _EXTERNAL_WEIGHTS.search(graph):
                raise ValueError("it names another file for its weights, and only its own are read")
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # The library's errors share no base class of their own.
            name = "An exported network" if isinstance(source, bytes) else source
            raise ConfigError(f"{name} is missing or damaged: {error}") from error
        self._names = [node.name for node in self._session.get_inputs()]

    def __call__(self, *inputs: Array) -> list[Array]:
        return list(self._session.run(None, dict(zip(self._names, inputs, strict=True))))
