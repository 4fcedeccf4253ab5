"""Composing, saving and building, on a small configuration tree made for these tests."""

import pickle
import sys
from copy import deepcopy
from pathlib import Path
from typing import Annotated, Literal

import hydra
import msgspec
import pytest
import yaml

from policyloop.robot.config import catalog
from policyloop.robot.config.catalog import command_help
from policyloop.robot.config.compose import (
    build,
    choices_of,
    compose,
    is_given,
    load_config,
    settings,
    to_plain,
    to_yaml,
)
from policyloop.robot.errors import ConfigError, LinkFault

TREE = {
    "common": """
defaults: [{backend: sim}, {task: pick}, {policy: flow}, {strategy: blend}, {monitor: null}, _self_]
episodes: 10  # How many to run
seed: 0
record: true
latency_ms: 0
instruction: ${task.instruction}
out: null  # The run's folder
safety:
  speed: 1.5  # In rad/s
""",
    "eval": "defaults: [common, _self_]\nepisodes: 50",
    "serve": "defaults: [{policy: '???'}, _self_]\ntask: null\nseed: 0",
    "backend/sim": "_target_: a.Sim\ntask: ${task}\nrename: {}",
    "backend/arm": "# @package _global_\n# A real arm\nbackend: {_target_: a.Arm, port: '???'}\nhome: 1",
    "task/pick": "instruction: Pick\nsize: 1",
    "task/push": "instruction: Push\nsize: 2",
    "policy/flow": "_target_: a.Flow\npath: null\nseed: ${seed}",
    "policy/remote": "address: tcp://127.0.0.1:5555",
    "strategy/blend": "_target_: parts.py:Blend\nfade: 3",
    "strategy/sync": "_target_: a.Sync\nwait: 1",
    "monitor/none": "# No monitor",
}
PARTS = """
from __future__ import annotations
from dataclasses import dataclass
from pathlib import Path
from policyloop.robot.errors import LinkFault

@dataclass
class Blend:
    fade: int
    inner: OnlyForTypeCheckers = None
    path: Path | None = None

def fail():
    raise LinkFault("gone")

def learn():
    import torch
"""
TEXTS = [
    'a, "b" it\'s = [c] {d}',
    "${seed} \\${x} \\\\${ ${",
    "把方块放好",
    "007",
    "1e3",
    "null",
    " a\\",
    "a\nb",
]


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    for name, text in TREE.items():
        write(tmp_path / "shipped" / f"{name}.yaml", text)
    write(tmp_path / "parts.py", PARTS)
    monkeypatch.setattr(catalog, "CONFIGS", tmp_path / "shipped")
    monkeypatch.chdir(tmp_path)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())
    return str(path)


def plain(*arguments, command="eval"):
    return to_plain(compose(command, arguments))


def test_choices_and_keys_reach_interpolations():
    config = plain("task=PUSH", "task.size=7", "Seed=4", "backend.rename.a=b", "backend.rename.c=d")
    assert config["backend"]["task"] == {"instruction": "Push", "size": 7}
    assert config["backend"]["rename"] == {"a": "b", "c": "d"}
    assert (config["policy"]["seed"], config["episodes"], config["monitor"]) == (4, 50, None)


def test_groups_without_a_default():
    assert plain("policy=remote", "task=push", command="serve")["task"]["size"] == 2
    assert plain("policy={_target_:a.B}", command="serve")["policy"] == {"_target_": "a.B"}
    with pytest.raises(ConfigError, match="policy=flow or policy=remote"):
        plain(command="serve")
    with pytest.raises(ConfigError, match="Did you mean 'policy'"):
        plain("polcy=flow", command="serve")


@pytest.mark.parametrize("text", TEXTS)
def test_text_arrives_intact_and_survives_saving(text):
    config = compose("eval", [f"task.instruction={text}"])
    assert config.instruction == to_plain(config)["backend"]["task"]["instruction"] == text
    assert plain("--config", write("saved.yaml", to_yaml(config))) == to_plain(config)


def test_paths_expand_home():
    assert plain("out=~/my runs/é,1")["out"] == f"{Path.home()}/my runs/é,1"
    assert plain("policy.path=null")["policy"]["path"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("episods=3", "Did you mean 'episodes'.*seed"),
        ("safety.sped=3", "Did you mean 'safety.speed'"),
        ("strategy=snc", "Did you mean 'sync'.*blend, sync"),
        ("policy.address=x", "only with policy=remote"),
        ("home=2", "only with backend=arm"),
        ("episodes 3", "Did you mean episodes=3"),
        ("--episodes=3", "without dashes"),
        ("seed=[1", "Cannot read the value"),
        ("seed=1,2", "several values"),
        ("seed=abc", "'seed' must be a number"),
        ("seed.x=1", "no keys under it"),
        ("record=maybe", "true or false"),
        ("safety=3", "holds keys.*speed"),
        ("backend.task.size=3", "copy of 'task'"),
        ("seed=${nope}", "seed.*nope"),
        ("backend=arm", "'backend.port' is required"),
        ("--config", "needs a path"),
        ("--config nope.yaml", "Cannot read nope.yaml"),
        ("--config-dir nope", "needs a folder"),
    ],
)
def test_bad_input_gets_one_line(arguments, message):
    with pytest.raises(ConfigError, match=message) as error:
        plain(*arguments.split())
    assert "\n" not in str(error.value)


def test_a_file_as_people_write_it():
    text = (
        '\ufeffStrategy: Sync\r\nepisodes: "30"\r\nseed: 1\r\ninstruction: 007\r\nsafety:\r\n\tspeed:\t2\r\n'
    )
    config = plain("seed=2.0", "--config", write("my file.yaml", text))
    assert config == plain("strategy=sync", "episodes=30", "seed=2", "instruction=007", "safety.speed=2")
    assert type(config["seed"]) is int


@pytest.mark.parametrize(
    ("text", "node"),
    [
        ("defaults: [{strategy: sync}, _self_]\nstrategy: {wait: 5}", {"_target_": "a.Sync", "wait": 5}),
        ("strategy: {_target_: my.Own, gain: 2}", {"_target_": "my.Own", "gain": 2}),
    ],
)
def test_a_file_gives_a_node_and_the_command_line_wins(text, node):
    file = write("mine.yaml", text)
    assert plain("--config", file)["strategy"] == node
    assert plain(f"--config={file}", "strategy=blend")["strategy"] == plain()["strategy"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("safety: {sped: 1}", "Did you mean 'safety.speed'"),
        ("seed: [", "not valid YAML"),
        ("seed: 1\nseed: 2", "appears twice"),
        ("- seed", "key: value"),
        ("defaults: [{stratgy: sync}]", "Did you mean 'strategy'"),
        ("# policyloop configuration, format 3\nseed: 1", "Upgrade"),
    ],
)
def test_a_bad_file_is_named(text, message):
    with pytest.raises(ConfigError, match=f"mine.yaml.*{message}"):
        plain("--config", write("mine.yaml", text))


def test_a_saved_file_keeps_other_choices():
    config = compose(
        "eval", ["backend=arm", "backend.port=1", "policy=remote", "monitor=none", "+policy.x=1"]
    )
    assert plain("--config", write("saved.yaml", to_yaml(config))) == to_plain(config)


def test_copies_in_a_saved_file_follow_the_command_line():
    file = write("saved.yaml", to_yaml(compose("eval", ["episodes=3"])))
    assert plain("--config", file, "task=push", "seed=9") == plain("episodes=3", "task=push", "seed=9")


def test_a_folder_adds_choices_and_shadows_none():
    write("my configs, 好/strategy/mine.yaml", "gain: 2")
    assert plain("--config-dir", "my configs, 好", "strategy=mine")["strategy"] == {"gain": 2}
    write("configs/strategy/sync.yaml", "gain: 2")
    assert plain("strategy=sync")["strategy"]["wait"] == 1
    with pytest.raises(ConfigError, match="already a strategy named 'sync'"):
        plain("--config-dir", "configs", "strategy=sync")


class Run(msgspec.Struct):
    episodes: Annotated[int, msgspec.Meta(ge=1)]
    out: Path | None = None
    clock: Literal["virtual", "wall"] = "wall"


def test_settings_are_lenient():
    assert settings({"episodes": "30", "out": "a", "clock": "Virtual"}, Run) == Run(30, Path("a"), "virtual")
    assert settings(compose("eval", ["episodes=30.0"]), Run) == Run(30)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"episodes": 0}, r"'episodes' must be a whole number \(at least 1\), not 0"),
        ({"episodes": 1.5}, "whole number"),
        ({"episodes": 1, "clock": "wal"}, "Did you mean 'wall'"),
        ({}, "'episodes' is required"),
    ],
)
def test_settings_say_what_is_expected(values, message):
    with pytest.raises(ConfigError, match=message):
        settings(values, Run)


def test_build_is_recursive_and_converts():
    inner = {"_target_": "parts.py:Blend", "fade": "2", "path": "a"}
    outer = build({"_target_": "parts.py:Blend", "fade": 1, "inner": {"all": [inner]}}, fade=5)
    assert outer.fade == 5
    assert outer.inner == {"all": [type(outer)(2, path=Path("a"))]}
    assert build({"_target_": "fractions.Fraction.from_float", "f": 0.5}) == 0.5
    assert build({"_target_": "parts.py:Blend", "_partial_": True})(fade=4).fade == 4
    assert build(None) is None
    assert build(compose("eval", ["monitor=none"]).monitor) is None


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("strategy.fade=1.5", "'strategy.fade' must be a whole number"),
        ("+strategy.fad=1", "Did you mean 'strategy.fade'"),
        ("strategy._target_=parts.py:Blnd", "Did you mean 'Blend'"),
        ("strategy._target_=nope.py:Blend", "does not exist"),
        ("strategy._target_=no_such_package.Blend", "Cannot import"),
        ("strategy={_target_:parts.py:Blend}", "'strategy.fade' is required"),
        ("strategy={_target_:parts.py:learn}", "needs torch.*'train' extra"),
    ],
)
def test_build_names_the_cause(override, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ConfigError, match=message):
        build(compose("eval", [override]).strategy)


def test_build_lets_faults_through():
    with pytest.raises(LinkFault, match=r"^gone$"):
        build({"_target_": "parts.py:fail"})


def test_help_lists_keys_and_choices(tmp_path, monkeypatch):
    write("commands/eval.py", '"""Score a policy."""\nraise SystemExit("Help must not import this.")')
    monkeypatch.setattr("policyloop.robot.cli.__path__", [str(tmp_path / "commands")])
    monkeypatch.delitem(sys.modules, "policyloop.robot.cli.eval", raising=False)
    lines = {" ".join(line.split()) for line in command_help("eval").splitlines()}
    assert lines >= {
        "Score a policy.",
        "episodes=50 How many to run",
        "safety.speed=1.5 In rad/s",
        "Choices of backend (default sim):",
        "backend=arm A real arm",
    }


def test_a_saved_file_lists_its_choices_and_keeps_those_that_are_absent():
    write("mine/strategy/mine.yaml", "gain: 2")
    config = load_config("task=push", "strategy=mine", "policy={_target_:my.Own}", config_dir="mine")
    choices = {"backend": "sim", "task": "push", "strategy": "mine"}
    assert yaml.safe_load(to_yaml(config))["defaults"] == [{group: name} for group, name in choices.items()]
    again = load_config(write("saved.yaml", to_yaml(config)))
    assert (choices_of(again), to_plain(again)) == (choices, to_plain(config))


def test_a_key_that_came_with_a_saved_choice_goes_with_it():
    file = write("saved.yaml", to_yaml(load_config("backend=arm", "backend.port=1")))
    assert to_plain(load_config(file, "backend=sim")) == plain()


def test_a_copy_knows_what_was_given_and_where_its_nodes_lie():
    config = load_config("strategy.fade=1.5")
    for copy in (deepcopy(config), pickle.loads(pickle.dumps(config))):
        assert is_given(copy, "strategy") and not is_given(copy, "policy")
        with pytest.raises(ConfigError, match=r"'strategy\.fade' must be"):
            build(copy.strategy)


def test_load_config_takes_a_file_or_a_run_first():
    write("a=b/config.yaml", "seed: 3")
    file, expected = write("run/config.yaml", "seed: 3"), plain("seed=3", "task=push")
    for source in (file, Path(file), "run", Path("a=b")):
        assert to_plain(load_config(source, "task=push")) == expected
        assert to_plain(load_config("task=push", file=source)) == expected
    assert load_config("policy=remote", command="serve").seed == 0


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        (["--config", "a.yaml"], {}, "Cannot read the override '--config'.*file="),
        ([{"seed": 1}], {}, "Give each as text"),
        (["a.yaml"], {"file": "b.yaml"}, "one file, but got a.yaml and file=b.yaml"),
        (["nope.yaml"], {}, "Cannot read nope.yaml"),
        ([], {"config_dir": "nope"}, "^config_dir must be a folder"),
        ([], {"command": "evl"}, "Did you mean 'eval'"),
    ],
)
def test_load_config_speaks_of_its_arguments(overrides, options, message):
    with pytest.raises(ConfigError, match=message):
        load_config(*overrides, **options)


def test_a_callers_hydra_application_is_left_as_it_was(tmp_path):
    write("theirs/app.yaml", "rate: 3")
    with hydra.initialize_config_dir(str(tmp_path / "theirs"), job_name="theirs", version_base="1.2"):
        assert load_config("seed=2").seed == 2
        theirs = hydra.compose("app", return_hydra_config=True)
        assert (theirs.rate, theirs.hydra.job.name, theirs.hydra.runtime.version_base) == (3, "theirs", "1.2")
