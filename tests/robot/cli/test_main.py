"""The entry point's exit statuses and signals, with a command made for these tests."""

import os
import signal
import subprocess
import sys

import pytest

from policyloop import Dataset
from policyloop.robot.cli.main import COMMANDS, main
from tests.commands import COMMAND, results, started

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


def test_help_ends_with_the_keys_of_the_chosen_groups(tmp_path, capsys):
    (tmp_path / "arm.yaml").write_text("defaults: [{backend: two_so101}]")
    assert main(["run", "--config", f"{tmp_path}/arm.yaml", "task=push", "--help", "watch=rerun"]) == 0
    keys = capsys.readouterr().out.partition("Keys of backend=two_so101")[2]
    assert all(
        key in keys for key in ("backend.arms.right.port=(required)", " task.varied_starts=", "watch.file=")
    )
    assert "_target_" not in keys and "policy.path" not in keys


@pytest.mark.slow
@pytest.mark.parametrize("has_ctrl_c", [False, True])
def test_a_closed_pipe_ends_a_run_with_its_episodes_kept(has_ctrl_c, tmp_path):
    """Under `| tee`, Ctrl-C ends the reader too."""
    with started(
        "run", "policy=expert", "max_ticks=10", "safety.stale_after_ms=60000", f"out={tmp_path}"
    ) as run:
        assert any(line.startswith("seed 0") for line in run.stdout)
        if has_ctrl_c:
            run.send_signal(signal.SIGINT)
        run.stdout.close()
        ending = run.wait(120), run.stderr.read()
    assert ending == ((130, "policyloop: Interrupted.\n") if has_ctrl_c else (141, ""))
    assert len(Dataset(tmp_path)) == len(results(tmp_path)["episodes"]) > 0


@pytest.mark.parametrize("arguments", [["--help"], ["eval", "--help"], ["no such command"]])
def test_a_reader_that_has_gone_gives_no_traceback(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    status = subprocess.run([*COMMAND, *arguments], stdout=writer, stderr=writer, timeout=120).returncode
    os.close(writer)
    assert status == (141 if "--help" in arguments else 2)
