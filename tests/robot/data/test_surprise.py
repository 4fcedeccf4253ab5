"""The monitor's maps in a dataset."""

import json
import os
import re
import signal
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from policyloop import Dataset, RecordingFault, evaluate
from policyloop.policies.python import FunctionPolicy
from policyloop.robot.data.audit import audit
from policyloop.robot.data.recorder import Recorder
from policyloop.robot.data.surprise import as_texts, is_map
from tests.commands import in_process
from tests.consoles import sway
from tests.robot.data.recordings import SPEC, contents, make_step, steps, writer_pid
from tests.surprises import SpotMonitor, SpotRobot

KEY = "policyloop/surprise/front"


def text_of(cells):
    return (as_texts({"front": np.float32(cells)}) or {}).get("front")


def decoded(text):
    """As the manual describes it."""
    size, runs = text.split(":")
    symbols = re.sub(r"(\D)(\d+)", lambda run: run[1] * int(run[2]), runs)
    values = [{".": 0, "#": np.nan}.get(symbol, (ord(symbol) - ord("a") + 5) / 10) for symbol in symbols]
    return np.reshape(values, [int(side) for side in size.split("x")])


def record(root, surprise, extras=()):
    with Recorder(root, SPEC) as recorder:
        recorder.begin("task")
        for step in steps(0):
            recorder.add(replace(step, surprise=surprise(step.tick), extras=dict(extras)))
        recorder.commit({"seed": 0})
    return root


def spot(tick):
    return {"front": np.float32([[tick == 3, 0]]), "wrist": np.zeros((2, 2))}


def test_a_cell_stays_on_its_side_of_the_threshold():
    below = np.nextafter(np.float32(1), 0)
    assert text_of([[-np.inf, 0, 0.49, 0.5], [below, 1, np.inf, np.nan]]) == "2x4:.3aefz#"
    cells = np.random.default_rng(0).exponential(0.4, (24, 32)).astype(np.float32).clip(0, 3)
    error = np.where(cells < 0.5, 0, cells) - decoded(text := text_of(cells))
    assert is_map(text) and error.min() > -1e-6 and error.max() < 0.1 and len(text) < cells.size


def test_a_map_as_large_as_the_picture_is_reduced_and_keeps_its_one_hot_pixel():
    cells = np.zeros((480, 640))
    cells[479, 325], cells[:240, :320] = 1, np.nan
    small = decoded(text := text_of(cells))
    assert is_map(text) and np.argwhere(small >= 1).tolist() == [[63, 32]]
    assert np.isnan(small[:32, :32]).all() and np.isnan(small).sum() == 32 * 32


@pytest.mark.parametrize("text", ["", "2x2:.3", "2x2:.5", "0x0:", "1x1:<", "1x1:.99999999", "1x2:f\n"])
def test_other_text_is_no_map(text):
    assert not is_map(text)


def test_maps_with_nothing_to_draw_change_no_file(tmp_path):
    calm = record(tmp_path / "calm", lambda tick: {"front": np.full((24, 32), 0.49)})
    none = record(tmp_path / "none", lambda tick: None)
    assert {none / path.relative_to(calm): data for path, data in contents(calm).items()} == contents(none)


def test_maps_lie_beside_extra_values_and_survive_a_merge_with_a_dataset_that_has_none(tmp_path):
    record(tmp_path / "with", spot, {"progress": 0.5})
    record(tmp_path / "without", lambda tick: None)
    in_process("dataset", "merge", "without", "with", "out=merged", cwd=tmp_path)
    merged = Dataset(tmp_path / "merged")
    assert audit(merged).damage == [] and set(merged.columns(0)["trace.extras"]) == {"{}"}
    cells = [json.loads(cell) for cell in merged.columns(1)["trace.extras"]]
    assert cells[2:5] == [{"progress": 0.5}, {"progress": 0.5, KEY: "1x2:f."}, {"progress": 0.5}]


@pytest.mark.slow
def test_a_crash_keeps_the_maps_of_the_saved_ticks(tmp_path):
    with Recorder(tmp_path, SPEC, realtime=True) as recorder:
        recorder.begin("task", so_far=dict)
        for tick in range(6):
            recorder.add(replace(make_step(0, tick), surprise=spot(tick)))
        deadline = time.monotonic() + 120
        while recorder._writer.progress.settled < 6:
            assert time.monotonic() < deadline
            time.sleep(0.05)
            recorder.poll()
        os.kill(writer_pid(recorder), signal.SIGKILL)
        with pytest.raises(RecordingFault):
            recorder.close()
    Recorder(tmp_path, SPEC, resume=True).close()
    cells = [json.loads(cell) for cell in Dataset(tmp_path).columns(0)["trace.extras"]]
    assert cells == [{}, {}, {}, {KEY: "1x2:f."}, {}, {}]


@pytest.mark.slow
def test_workers_store_the_same_maps(tmp_path):
    stored = []
    for workers in (1, 2):
        keys = {"episodes": 2, "max_ticks": 5, "workers": workers, "out": tmp_path / str(workers)}
        evaluate(SpotRobot, partial(FunctionPolicy, sway, "sway", [0], ""), monitor=SpotMonitor, **keys)
        stored.append(Dataset(keys["out"]).columns(1)["trace.extras"].tolist())
    assert stored[0] == stored[1]
    assert json.loads(stored[1][3])["policyloop/surprise/wide"] == "4x8:.3f.20#.5e."
