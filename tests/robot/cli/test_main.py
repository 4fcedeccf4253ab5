"""The entry point's exit statuses and signals, with a command made for these tests."""

import signal
import subprocess
import sys

import pytest

from policyloop.robot.cli.main import COMMANDS, main

PROGRAM = """
import pathlib, sys, time, types
from policyloop.robot import errors
from policyloop.robot.cli import main
from policyloop.robot.config import catalog

def probe(config):
    if config.error:
        raise getattr(errors, config.error)("the cause")
    try:
        print("started", flush=True)
        time.sleep(config.wait_s)
    finally:
        print("cleaned up")

catalog.CONFIGS = pathlib.Path.cwd()
main.COMMANDS["probe"] = "Probe"
sys.modules["policyloop.robot.cli.probe"] = types.SimpleNamespace(main=probe)
sys.exit(main.main())
"""


@pytest.fixture
def probe(tmp_path, monkeypatch):
    (tmp_path / "probe.yaml").write_text("error: null\nwait_s: 0")
    monkeypatch.chdir(tmp_path)
    return [sys.executable, "-P", "-c", PROGRAM, "probe"]


@pytest.mark.parametrize(
    ("argument", "status", "message"),
    [
        ("wait_s=0", 0, ""),
        ("error=ConfigError", 2, "policyloop: the cause\n"),
        ("error=LinkFault", 1, "policyloop: the cause\n"),
    ],
)
def test_exit_status(probe, argument, status, message):
    result = subprocess.run([*probe, argument], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (status, message)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signals_run_the_clean_up(probe, number):
    with subprocess.Popen(
        [*probe, "wait_s=120"],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # The test runner may ignore it.
    ) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(number)
        assert process.stdout.read() == "cleaned up\n"
    assert process.returncode == 130


def test_an_unknown_command_suggests_the_nearest(capsys):
    assert main(["evl"]) == 2
    assert "Did you mean 'eval'?" in capsys.readouterr().err


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out.startswith("policyloop 0.")


def test_help_lists_the_commands_and_imports_nothing_heavy():
    command = [sys.executable, "-P", "-X", "importtime", "-m", "policyloop.robot.cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert all(summary in result.stdout for summary in COMMANDS.values())
    assert "policyloop.robot.cli.main" in imported
    assert not imported & {"hydra", "torch", "mujoco", "cv2", "av", "pyarrow", "scipy", "onnxruntime"}
