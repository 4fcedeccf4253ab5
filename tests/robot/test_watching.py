"""The live views, read back with Rerun's own reader and off a virtual screen."""

import os
import shutil
import signal
import subprocess
from contextlib import closing

import numpy as np
import pytest
from PIL import ImageGrab
from rerun.chunk import RrdReader

import policyloop as pl
from policyloop.robot.control.loop import Episode
from policyloop.robot.data.columns import REQUESTED
from policyloop.robot.watching import rerun
from tests.commands import in_process, started
from tests.fakes import creeping, make_loop
from tests.twins import wait_until

pytestmark = pytest.mark.slow


def recorded(path):
    """The values that were logged over time, by entity."""
    found = {}
    for chunk in RrdReader(path).stream():
        table = chunk.to_record_batch()
        if "time" in table.column_names:
            name = next(name for name in table.column_names if name.endswith((":scalars", ":blob", ":text")))
            rows = zip(table["time"].cast("int64").to_pylist(), table[name].to_pylist(), strict=True)
            found.setdefault(chunk.entity_path, []).extend((time, value[0]) for time, value in rows)
    return {
        name: [value for _, value in sorted(rows, key=lambda row: row[0])] for name, rows in found.items()
    }


def test_a_recording_has_what_the_dataset_has_and_replaces_no_file(tmp_path):
    (tmp_path / "run.rrd").write_text("mine")
    keys = "policy=expert strategy=sync horizon=8 monitor=latent episodes=1 max_ticks=20 out=run"
    said = in_process("eval", *keys.split(), "watch=rerun", "watch.file=run.rrd", cwd=tmp_path).stdout
    assert "rerun run-2.rrd" in said and (tmp_path / "run.rrd").read_text() == "mine"
    shown, columns = recorded(tmp_path / "run-2.rrd"), pl.Dataset(tmp_path / "run").columns(0)
    assert shown["/joints/elbow_flex/measured"] == pytest.approx(columns["observation.state"][:, 2])
    assert shown["/joints/elbow_flex/sent"] == pytest.approx(columns["action"][:, 2])
    scores = columns["trace.monitor_score"]
    assert shown["/monitor/score"] == pytest.approx(scores[np.isfinite(scores)])
    assert len(shown["/cameras/wrist"]) == 20
    # The second chunk is executed from tick 8 on.
    assert shown["/joints/elbow_flex/chunk1"][:8] == pytest.approx(columns[REQUESTED][8:16, 2])


def test_a_recording_may_lie_in_the_runs_own_folder(tmp_path):
    keys = "policy=expert episodes=1 max_ticks=3 record=false watch=rerun watch.file=run/a.rrd out=run"
    in_process("eval", *keys.split(), cwd=tmp_path)
    assert len(recorded(tmp_path / "run/a.rrd")["/cameras/wrist"]) == 3


def test_chunks_that_overlap_never_share_a_line(tmp_path):
    with (
        closing(rerun.RerunView(str(tmp_path / "run.rrd"))) as view,
        make_loop(creeping(), "async", horizon=3, latency_ms=60) as loop,
    ):
        view.attach(loop)
        Episode(loop, 0, view).run()
    lines = [values for name, values in recorded(tmp_path / "run.rrd").items() if "/a/chunk" in name]
    steps = np.concatenate([np.diff(values) for values in lines])
    assert len(lines) > 4 and steps[np.isfinite(steps)] == pytest.approx(0.01, abs=1e-4)


def test_a_view_that_hangs_or_dies_holds_up_no_tick(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(rerun, "_BACKLOG_BYTES", 1)
    with (
        closing(rerun.RerunView(str(tmp_path / "run.rrd"))) as view,
        make_loop(creeping(), max_ticks=3000) as loop,
    ):
        view.attach(loop)
        for ending in (signal.SIGSTOP, signal.SIGKILL):
            view._child.process.send_signal(ending)
            assert Episode(loop, 0, view).run().ticks == 3000
    assert "Rerun fell behind" in caplog.text and "The view has closed" in caplog.text


@pytest.fixture
def screen(monkeypatch):
    if shutil.which("Xvfb") is None:
        pytest.skip("This needs a virtual screen: apt install xvfb.")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", "640x480x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        monkeypatch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
        yield lambda: np.asarray(ImageGrab.grab(xdisplay=os.environ["DISPLAY"]), int)
        server.terminate()


def test_mujocos_viewer_shows_the_arm_moving(screen, tmp_path):
    with started(
        "run", "policy=expert", "backend.cameras=[]", "record=false", "watch=mujoco", f"out={tmp_path}"
    ) as run:
        wait_until(lambda: screen().std() > 10 or run.poll() is not None, 240)
        assert run.poll() is None, run.communicate()
        first = screen()
        wait_until(lambda: (np.abs(screen() - first).max(axis=2) > 60).mean() > 0.001, 240)
        run.send_signal(signal.SIGINT)
        assert run.wait(120) == 130


def test_a_view_without_a_screen_or_beside_workers_is_refused(tmp_path, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    for keys, cause in (
        ("watch=mujoco", "no screen"),
        ("watch=rerun", "no screen"),
        ("watch=rerun workers=2", "one episode"),
    ):
        assert cause in in_process("eval", "policy=expert", *keys.split(), cwd=tmp_path, status=2).stderr
