"""Ctrl-C, for every command."""

import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest

from policyloop.robot.cli.main import COMMANDS
from tests.faults.bench import ARM, MODEL, SOAK, assert_in_agreement, listed, policy, until
from tests.hw.videos import write_video
from tests.runs import FILMED, ended, write_run
from tests.twins import running_twin

ENDS_WITHIN_S = 2
COPIES = [f"inputs/copies/{number}" for number in range(100)]
MANY = ("max_ticks=10", "episodes=1000", "out=out")
WORK = {
    "serve": ("Serving", "serve", *policy(), "bind=tcp://127.0.0.1:*"),
    "keys": ("out/*", "keys", *(f"arm{number}" for number in range(400)), "out=out"),
    "run": ("out/dataset/data", "run", *ARM, *policy(), *MANY),
    "eval": ("hung", "eval", *MODEL, *policy("hang"), "max_ticks=30", "record=false", "out=out"),
    "console": ("Ctrl-C ends", "console", *MODEL, *policy(), "out=out"),
    "compare": (None, "compare", "inputs/long", "inputs/long-too"),
    "report": ("out/traces/*", "report", "inputs/copies", "out=out"),
    "dataset": (".out*/*", "dataset", "merge", *COPIES, "out=out"),
    "check": ("commands.bin", "check", *ARM, *policy(), "out=out"),
    "calibrate": (
        "Enter",
        "calibrate",
        "backend=so101",
        "backend.port=inputs/arm",
        "backend.calibration=out",
    ),
    "setup": (
        "Enter",
        "setup",
        "backend.port=inputs/arm",
        "backend.calibration=new",
        "teleop=none",
        "out=out",
    ),
    "cameras": ("Enter", "cameras", "backend.cameras.front=inputs/camera.mp4", "out=out"),
    "teleoperate": ("commands.bin", "teleoperate", *ARM, "teleop=keyboard"),
    "twin": ("Ctrl-C stops", "twin", "port=out", "cameras=[]"),
    "collect": ("out/dataset/data", "collect", "episodes=1000", "out=out"),
    "demo": ("out/*/dataset/videos", "demo", "out=out"),
    "train": ("out/unfinished/*", "train", f"dataset={COPIES[0]}", "fit=policy", "image_size=32", "out=out"),
    "study": ("out/*", "study", "errors", "policy=expert", "out=out"),
    "tune": ("out/search/*", "tune", *MODEL, *policy(), "max_ticks=30", "episodes=100000", "out=out"),
    "refine": ("out/config.yaml", "refine", "task=conveyor", "out=out"),
    "sweep": ("out/*/dataset/data", "eval", "-m", "horizon=4,8", "workers=2", *MODEL, *policy(), *MANY),
}
"""What each prints, or the file that it makes, once it is at work, and then its arguments."""
HEAVY = ("run", "collect", "demo", "train", "study", "tune", "refine", "sweep")
"""These take seconds to get to work, so here the quick suite interrupts them at start-up alone."""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_run(folder / "copies/0", [ended(seed, ticks=30) for seed in range(2)], FILMED)
    for copy in range(1, len(COPIES)):
        shutil.copytree(folder / "copies/0", folder / f"copies/{copy}")
    for name in ("long", "long-too"):
        write_run(folder / name, [ended(seed) for seed in range(20_000)])
    write_video(folder / "camera.mp4")
    return folder


@pytest.fixture
def start(bench, inputs, name):
    (bench.folder / "inputs").symlink_to(inputs)

    def start():
        for path in bench.folder.iterdir():
            if path.name not in ("inputs", "mine"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        command = bench.start(*WORK[name][1:], attended=True)
        # Before this library loads, the interpreter may not have reached our code.
        until(lambda: "msgspec" in Path(f"/proc/{command.pid}/maps").read_text(), command)
        return command

    if name in ("calibrate", "setup"):
        with running_twin(port=inputs / "arm"):
            yield start
    else:
        yield start


def is_at_work(bench, command, sign):
    if sign is None:  # It says nothing until it is done, so the sign is that it has read its input.
        read_bytes = int(Path(f"/proc/{command.pid}/io").read_text().split()[1])
        return read_bytes > 2 * (bench.folder / "inputs/long/results.json").stat().st_size
    return sign in command.output or any(bench.folder.glob(sign))


def interrupt(bench, command):
    """Returns the seconds until the command and all of its children have ended."""
    bench.note_shared_memory()
    began = time.monotonic()
    command.interrupt()
    command.ends(130, "Interrupted.")
    bench.assert_nothing_left()
    assert not list(bench.folder.glob(".out*"))
    return time.monotonic() - began


def test_no_command_is_left_out():
    assert set(COMMANDS) <= set(WORK)


@pytest.mark.parametrize("name", WORK)
def test_ctrl_c_ends_it_cleanly_at_start_up_and_at_work(bench, start, name):
    dice, took_s, start_up_s = random.Random(name), [], 0.1
    if SOAK or name not in HEAVY:
        command, began = start(), time.monotonic()
        until(lambda: is_at_work(bench, command, WORK[name][0]), command)
        start_up_s = time.monotonic() - began if SOAK else start_up_s
        took_s.append(interrupt(bench, command))
    for _ in range(5 if SOAK else 1):
        command, moment = start(), time.monotonic() + dice.uniform(0, start_up_s)
        until(lambda: time.monotonic() > moment or is_at_work(bench, command, WORK[name][0]))  # noqa: B023
        took_s.append(interrupt(bench, command))
    print(f"\n{name} ended within {max(took_s):.2f} s", [round(s, 2) for s in took_s])
    assert max(took_s) < ENDS_WITHIN_S or not SOAK


def test_an_episode_is_listed_even_if_ctrl_c_has_to_wait_for_its_commit(bench):
    client = bench.start("run", *ARM, *policy(), "out=out")
    until(lambda: len(bench.sent()) > 5, client)
    [writer] = bench.processes("policyloop.robot.data.worker")
    os.kill(writer, signal.SIGSTOP)
    client.interrupt()
    until(lambda: "holding its pose" in client.output, client)  # The wait for the commit was cut short.
    os.kill(writer, signal.SIGCONT)
    client.ends(130)
    assert len(listed(bench.folder / "out")) == 1
    assert_in_agreement(bench.folder / "out")
