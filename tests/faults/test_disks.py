"""Folders that fill up, cannot be written, or are wanted by two runs."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from policyloop.robot.cli.main import main
from tests.commands import results
from tests.faults.bench import MODEL, SOAK, assert_in_agreement, listed, loadable, policy, until
from tests.runs import FILMED, ended, write_run

KEYS = (*policy(), "max_ticks=12", "resume=true")
NAMESPACE = ("unshare", "--user", "--map-root-user", "--mount")


def works(*command):
    return bool(shutil.which(command[0])) and not subprocess.run(command, capture_output=True).returncode


@contextmanager
def small_disk(bench, kib):
    """Gives a wrapper for commands. Afterwards, what they wrote to `disk` is there without a limit."""
    (disk := bench.folder / "disk").mkdir()
    if not works(*NAMESPACE, "mount", "-t", "tmpfs", "none", disk):
        yield ("prlimit", f"--fsize={kib * 64}", "--")  # Each file gets a sixteenth.
        return
    script = f'mount -t tmpfs -o size={kib}k none disk && "$@"; status=$?; cp -r disk kept; exit $status'
    yield (*NAMESPACE, "sh", "-c", script, "sh")
    disk.rmdir()
    (bench.folder / "kept").rename(disk)


@pytest.mark.parametrize("kib", range(4, 300, 28) if SOAK else [300])
def test_a_full_disk_stops_the_run_and_it_resumes_once_there_is_room(bench, kib):
    out = bench.folder / "disk/run"
    with small_disk(bench, kib) as wrapper:
        full = bench.start("eval", *MODEL, *KEYS, "episodes=1000", f"out={out}", wrapper=wrapper)
        until(lambda: not full.running)
    full.ends(2 if full.returncode == 2 and not len(bench.sent()) else 1, str(out))  # 2 is before any motion.
    assert "No space left" in full.output or "File too large" in full.output
    bench.assert_nothing_left()
    stored = loadable(out)
    assert stored[: len(listed(out))] == listed(out)
    assert stored or SOAK
    bench.start("eval", *MODEL, *KEYS, f"episodes={len(stored) + 1}", f"out={out}").ends(0)
    assert_in_agreement(out)
    assert listed(out)[:-1] == stored


@pytest.mark.skipif(not SOAK, reason="for make soak")
def test_a_run_without_a_time_limit_keeps_what_fitted_on_the_disk(bench):
    out = bench.folder / "disk/run"
    with small_disk(bench, 200) as wrapper:
        full = bench.start("run", *MODEL, *policy(), f"out={out}", wrapper=wrapper)
        until(lambda: not full.running)
    full.ends(1, str(out))
    assert "No space left" in full.output or "File too large" in full.output
    [kept], times = loadable(out), bench.sent()[:, 0]
    assert times[-1] - times[kept["ticks"] - 1] <= 10
    assert main(["dataset", "check", str(out)]) == main(["report", str(out)]) == 0
    bench.start("run", *MODEL, *policy(), f"out={out}", "resume=true", "episodes=1").ends(0)
    assert_in_agreement(out)
    assert listed(out) == [kept]
    print(f"\n{kept['ticks']} of {len(times)} ticks kept")


WRITERS = {
    "keys": ("keys", *"abcdefgh"),
    "report": ("report", "run"),
    "dataset": ("dataset", "export", "run"),
    "train": ("train", "dataset=run", "fit=policy", "image_size=32", "steps.encoder=1", "steps.flow=1"),
    "study": ("study", "errors", "policy=expert", "episodes=1", "directions=2", "every=50"),
    "demo": ("demo", "episodes=1", "record=false"),
    "workers": ("eval", *MODEL, *policy(), "max_ticks=12", "workers=2"),
}


@pytest.mark.skipif(not SOAK, reason="for make soak")
@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_gives_every_command_one_message(bench, name):
    write_run(bench.folder / "run", [ended(seed, ticks=30) for seed in range(2)], FILMED)
    with small_disk(bench, 24 if name != "demo" else 48) as wrapper:
        full = bench.start(*WRITERS[name], "out=disk/out", wrapper=wrapper)
        until(lambda: not full.running)
    full.ends(2 if full.returncode == 2 else 1)
    assert re.search("policyloop: .*(No space left|File too large)", full.output), full.output
    print(full.output.splitlines()[-1])
    bench.assert_nothing_left()


def without_privilege():
    """Root may write anywhere, until it gives that right up."""
    wrapper = ("setpriv", "--bounding-set=-all", "--inh-caps=-all") if os.geteuid() == 0 else ()
    if wrapper and not works(*wrapper, "true"):
        pytest.skip("root cannot give up its right to write")
    return wrapper


def contents(folder: Path):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_folder_takes_one_run_at_a_time_and_a_read_only_one_takes_none(bench):
    out = bench.folder / "run"
    rivals = [bench.start("run", *MODEL, *KEYS, "out=run") for _ in range(2)]
    [loser] = until(lambda: [rival for rival in rivals if not rival.running])
    loser.ends(2, "Another run is writing to run")
    [winner] = set(rivals) - {loser}
    until(lambda: listed(out), winner)
    winner.interrupt()
    winner.ends(130)
    assert_in_agreement(out)
    assert not results(out)["faults"]

    before, wrapper = contents(out), without_privilege()
    for locked in (out, out / "dataset/meta", out / "dataset") if SOAK else [out]:
        paths = [locked, *locked.rglob("*")]
        for path in paths:
            path.chmod(path.stat().st_mode & ~0o222)
        bench.start("run", *MODEL, *KEYS, "out=run", wrapper=wrapper).ends(2, "run", "Permission denied")
        for path in paths:
            path.chmod(path.stat().st_mode | 0o200)
        assert contents(out) == before
    bench.assert_nothing_left()
