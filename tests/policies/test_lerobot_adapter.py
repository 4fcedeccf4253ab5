"""What needs no LeRobot. The rest is in tests/interop."""

import json
import sys
import venv

import numpy as np
import pytest
import safetensors.numpy

from policyloop.policies.lerobot_adapter import checkpoint
from policyloop.policies.lerobot_adapter.policy import LeRobotPolicy
from policyloop.policies.lerobot_adapter.processors import Processors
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


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"type": "gaussian_actor"}, "no chunks"),
        ({"type": "praxis"}, "keeps a cache"),
        ({"type": "flux3", "action_representation": "delta"}, "commands of past ticks"),
        ({"type": "pi05", "use_proprioceptive_memory": True, "use_relative_actions": True}, "oldest"),
        ({"model_type": "llama"}, "names no policy type"),
    ],
)
def test_what_cannot_be_served_is_refused_with_the_reason(tmp_path, config, reason):
    (make_checkpoint(tmp_path) / "config.json").write_text(json.dumps(config))
    with pytest.raises(ConfigError, match=reason):
        checkpoint.Checkpoint.open(tmp_path)


def test_pickled_weights_are_refused_even_with_trust(tmp_path):
    (make_checkpoint(tmp_path) / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(ConfigError, match="Pickled weights are never read"):
        checkpoint.Checkpoint.open(tmp_path, trusted=True)


def test_an_adapter_needs_its_base_and_names_no_module(tmp_path):
    base, folder = make_checkpoint(tmp_path / "base"), make_checkpoint(tmp_path / "adapter")
    (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")

    def opened(**adapter):
        (folder / "adapter_config.json").write_text(json.dumps(adapter))
        return checkpoint.Checkpoint.open(folder)

    adapted = opened(base_model_name_or_path=str(base))
    before = adapted.fingerprint([])
    (base / "model.safetensors").write_bytes(b"other weights")
    assert adapted.base == base
    assert adapted.fingerprint([]) != before
    with pytest.raises(ConfigError, match="is not on this computer"):
        opened(base_model_name_or_path=str(tmp_path / "moved"))
    with pytest.raises(ConfigError, match="trust_remote_code=True"):
        opened(base_model_name_or_path=str(base), megatron_config={"a": 1}, megatron_core="own")


def test_a_steps_files_are_kept_and_its_consent_is_the_users(tmp_path):
    folder = make_checkpoint(tmp_path / "model")

    def saved(path, trusted=False):
        step = {"registry_name": "words", "config": {"trust_remote_code": True}, "artifacts": {"name": path}}
        (folder / "policy_preprocessor.json").write_text(json.dumps({"steps": [step]}))
        Processors(folder, trusted).save(tmp_path, "cpu")
        return json.loads((tmp_path / "policy_preprocessor.json").read_text())["steps"][0]["config"]

    with pytest.raises(ConfigError, match="Copy the checkpoint whole"):
        saved("tokenizer")
    with pytest.raises(ConfigError, match="outside the checkpoint"):
        saved("../model")
    (folder / "tokenizer").mkdir()
    assert saved("tokenizer") == {"trust_remote_code": False, "name": str(folder / "tokenizer")}
    assert saved("tokenizer", trusted=True)["trust_remote_code"] is True
    with pytest.raises(ConfigError, match="must be true or false"):
        LeRobotPolicy(str(folder), trust_remote_code="false")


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
