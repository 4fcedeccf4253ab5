"""Folders that fill up, cannot be written, or are wanted by two runs."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.commands import results
from tests.faults.bench import MODEL, SOAK, assert_in_agreement, listed, loadable, policy, until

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


@pytest.mark.parametrize("kib", range(4, 400, 12) if SOAK else [400])
def test_a_full_disk_stops_the_run_and_it_resumes_once_there_is_room(bench, kib):
    out = bench.folder / "disk/run"
    with small_disk(bench, kib) as wrapper:
        full = bench.start("eval", *MODEL, *KEYS, "episodes=1000", f"out={out}", wrapper=wrapper)
        until(lambda: not full.running)
    full.ends(1 if listed(out) else full.returncode or 1, str(out))
    assert "No space left" in full.output or "File too large" in full.output
    bench.assert_nothing_left()
    stored = loadable(out)
    assert stored[: len(listed(out))] == listed(out)
    assert stored or SOAK
    bench.start("eval", *MODEL, *KEYS, f"episodes={len(stored) + 1}", f"out={out}").ends(0)
    assert_in_agreement(out)
    assert listed(out)[:-1] == stored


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
