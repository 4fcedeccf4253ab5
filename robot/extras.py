"""Which extra brings each optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager

from policyloop.robot.errors import ConfigError

_EXTRAS = {
    "mujoco": "kinematics",
    "mink": "kinematics",
    "gymnasium": "sim",
    "serial": "hw",
    "dynamixel_sdk": "hw",
    "trossen_arm": "trossen",
    "franky": "franka",
    "rtde_control": "ur",
    "piper_sdk": "piper",
    "cyclonedds": "ros2",
    "rosbags": "ros2",
    "pyrealsense2": "realsense",
    "torch": "train",
    "safetensors": "train",
    "onnx": "train",
    "stable_baselines3": "rl",
    "ray": "ray",
    "zenoh": "zenoh",
    "transformers": "pretrained",
    "huggingface_hub": "hub",
    "rerun": "rerun",
    "tensorboard": "tensorboard",
    "wandb": "wandb",
    "plotly": "console",
    "aiohttp": "console",
}


@contextmanager
def explain_missing_extras() -> Iterator[None]:
    """Turn the failed import of an optional dependency into advice on what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        extra = _EXTRAS[error.name]
        raise ConfigError(
            f"This needs {error.name}, which is not installed. It comes with the '{extra}' extra: "
            f"in a clone of policyloop, run pip install '.[{extra}]'."
        ) from error
