"""What needs no LeRobot. The rest is in tests/interop."""

import json
import sys
import venv

import numpy as np
import pytest
import safetensors.numpy

from policyloop.policies.lerobot_adapter import checkpoint
from policyloop.policies.lerobot_adapter.features import Processors
from policyloop.policies.lerobot_adapter.policy import LeRobotPolicy
from policyloop.robot.errors import ConfigError, command_wording
from policyloop.robot.transport.process import PolicyProcess


def make_checkpoint(folder, kind="act", statistics=("action.mean", "action.std")):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"type": kind}))
    (folder / "model.safetensors").touch()
    safetensors.numpy.save_file({name: np.ones(2) for name in statistics}, folder / "stats.safetensors")
    for side, name in (("pre", "normalizer_processor"), ("post", "unnormalizer_processor")):
        step = {"registry_name": name, "state_file": "stats.safetensors", "class": "os.system"}
        (folder / f"policy_{side}processor.json").write_text(json.dumps({"steps": [step]}))
    return folder


def test_without_lerobot_it_says_where_to_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "lerobot", None)
    with pytest.raises(ConfigError, match=r"needs LeRobot.*run your program there"):
        LeRobotPolicy("anywhere")
    with command_wording(), pytest.raises(ConfigError, match=r"needs LeRobot.*policy\.python="):
        LeRobotPolicy("anywhere")
    with pytest.raises(ConfigError, match="`policyloop serve` of LeRobot's environment"):
        LeRobotPolicy("anywhere", python="elsewhere")


def test_policy_python_must_be_an_interpreter_that_has_policyloop(tmp_path):
    with pytest.raises(ConfigError, match=r"Cannot run python=.*absent"):
        PolicyProcess({"python": str(tmp_path / "absent")})
    venv.create(tmp_path / "bare", symlinks=True)
    with pytest.raises(ConfigError, match=r"cannot import policyloop .*No module named"):
        PolicyProcess({"python": str(tmp_path / "bare")})


@pytest.mark.slow
def test_policy_python_starts_the_policy_in_that_interpreter(tmp_path):
    (tmp_path / "python").write_text(f'#!/bin/sh\nWHERE=elsewhere exec "{sys.executable}" "$@"\n')
    (tmp_path / "python").chmod(0o755)
    (tmp_path / "own.py").write_text(
        "import os, robot.errors\ndef load(): raise robot.errors.ConfigError(os.environ['WHERE'])\n"
    )
    node = {"_target_": f"{tmp_path / 'own.py'}:load", "python": str(tmp_path / "python")}
    with PolicyProcess(node) as process, pytest.raises(ConfigError, match=r"^elsewhere$"):
        process.address(120)


def test_a_training_run_gives_its_newest_checkpoint(tmp_path):
    _, newest = (make_checkpoint(tmp_path / f"checkpoints/{step}/pretrained_model") for step in (900, 1000))
    for given in (tmp_path, tmp_path / "checkpoints", newest.parent, newest):
        assert checkpoint.locate(str(given)) == newest


def test_a_mistyped_folder_is_not_taken_for_a_hub_id(tmp_path, monkeypatch):
    (tmp_path / "runs").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="does not exist"):
        checkpoint.locate("runs/atc")
    with pytest.raises(ConfigError, match="holds no LeRobot checkpoint"):
        checkpoint.locate("runs")


def test_other_types_and_pickled_weights_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="Valid choices: act"):
        checkpoint.read_config(make_checkpoint(tmp_path, "groot"))
    (make_checkpoint(tmp_path) / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(ConfigError, match="Pickled weights are never read"):
        checkpoint.read_config(tmp_path)


def test_lerobot_is_never_shown_a_class_to_import(tmp_path):
    folder = make_checkpoint(tmp_path / "model")
    Processors(folder).save(tmp_path, "cpu")
    assert "os.system" not in (tmp_path / "policy_preprocessor.json").read_text()
    (folder / "policy_preprocessor.json").write_text(json.dumps({"steps": [{"class": "os.system"}]}))
    with pytest.raises(ConfigError, match="could run code"):
        Processors(folder)


def test_missing_statistics_are_an_error(tmp_path):
    processors = Processors(make_checkpoint(tmp_path))
    processors.require_statistics({"action": "ACTION"}, {"ACTION": "MEAN_STD"})
    with pytest.raises(ConfigError, match="no usable 'q01' for 'action'"):
        processors.require_statistics({"action": "ACTION"}, {"ACTION": "QUANTILES"})
    (tmp_path / "stats.safetensors").unlink()
    with pytest.raises(ConfigError, match="missing or damaged"):
        Processors(tmp_path)
    (tmp_path / "policy_preprocessor.json").unlink()
    with pytest.raises(ConfigError, match="migrate_policy_normalization"):
        Processors(tmp_path)
