"""The versions that are stored with a run."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

_LIBRARIES = ("numpy", "opencv-python-headless", "onnxruntime", "mujoco", "gymnasium", "torch", "lerobot")


def installed_versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "platform": f"{platform.system()} {platform.machine()}"}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):  # Most are optional.
            found[name] = version(name)
    return found
