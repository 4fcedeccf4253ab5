"""What a user gets from the wheel, on a computer with none of the extras."""

import os
import subprocess
import sys
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from policyloop import Dataset
from tests.commands import COMMAND
from tests.toys import toy_keys

ROOT = Path(__file__).parents[1]
EXTRAS = ["torch", "onnx", "safetensors", "mujoco", "mink", "gymnasium", "ray", "aiohttp", "plotly", "serial"]
IMPORT_ALL = """
import importlib, logging, pathlib, sys, warnings

def state():
    root = logging.root
    return [*root.handlers], root.level, root.manager.disable, logging.getLoggerClass(), warnings.showwarning

before = state()
for name in sys.argv[1:]:
    importlib.import_module(name)
    assert state() == before, name
for name, logger in logging.root.manager.loggerDict.items():
    if name.split(".")[0] == "policyloop" and isinstance(logger, logging.Logger):
        assert (logger.handlers, logger.level, logger.propagate) == ([], 0, True), name
"""
UNINSTALLED = (
    "policyloop.policies.lerobot_adapter",
    "policyloop.policies.pretrained",
    "policyloop.hw.lerobot_adapter",
)


def files_in(root, *packages):
    found = (path for package in packages for path in (root / package).rglob("*") if path.is_file())
    return {path.relative_to(root) for path in found if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def test_the_wheel_holds_every_config_page_model_and_checkpoint(installed):
    packages = ("robot", "policies", "sim", "hw", "configs")
    shipped = files_in(installed / "policyloop", *packages)
    assert shipped == files_in(ROOT, *packages)
    assert {".yaml", ".js", ".xml", ".onnx", ".safetensors"} <= {path.suffix for path in shipped}


def test_the_client_installs_plays_and_records_without_a_framework(installed, tmp_path):
    (package,) = distributions(path=[str(installed)])
    required = [line for line in package.requires if "extra ==" not in line]
    assert required and not [line for line in required if line.split(">")[0] in EXTRAS]
    # Every process of the command reads this as it starts.
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({EXTRAS}))")
    small = os.environ | {"PYTHONPATH": os.pathsep.join([str(installed), str(tmp_path)])}

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, env=small, capture_output=True, text=True, timeout=300)

    probe = run(sys.executable, "-P", "-c", "import policyloop; print(policyloop.__file__); import torch")
    assert probe.stdout.startswith(str(installed)) and "ModuleNotFoundError" in probe.stderr
    done = run(*COMMAND, "eval", *toy_keys(tmp_path), "episodes=1", "out=run")
    assert done.returncode == 0, done.stderr
    assert len(Dataset(tmp_path / "run")) == 1


def test_imports_leave_global_logging_alone():
    paths = sorted(path for path in files_in(ROOT, "robot", "hw", "sim", "policies") if path.suffix == ".py")
    names = [
        ".".join(["policyloop", *path.with_suffix("").parts]).removesuffix(".__init__") for path in paths
    ]
    names = [name for name in names if not name.startswith(UNINSTALLED) and not name.endswith("__main__")]
    done = subprocess.run([sys.executable, "-P", "-c", IMPORT_ALL, *names], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
