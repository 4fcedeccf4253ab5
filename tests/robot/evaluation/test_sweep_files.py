import csv

import pytest

from policyloop import ConfigError
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import StopReason
from policyloop.robot.evaluation.results import summarise
from policyloop.robot.evaluation.sweep import Cell, Sweep, read_sweep, write_sweep


def test_a_sweep_reads_back_and_its_csv_holds_no_formula(tmp_path):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "-0.5", "+1e-3", "a,b"]
    summary = summarise([EpisodeResult(seed=0, success=True, stop_reason=StopReason.SUCCESS)])
    cells = [Cell(values={"episodes": text}, folder=str(at)) for at, text in enumerate(texts)]
    cells[-1].summary = summary
    write_sweep(tmp_path, sweep := Sweep(keys=["episodes"], cells=cells))
    assert read_sweep(tmp_path) == sweep
    rows = list(csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines()))
    assert [row["episodes"] for row in rows] == [f"'{text}" for text in texts[:4]] + texts[4:]
    assert (rows[0]["successes"], rows[-1]["successes"], rows[-1]["summary.episodes"]) == ("", "1", "1")
    assert float(rows[-1]["ci95_low"]) == summary.ci95[0]


@pytest.mark.parametrize("folder", ["..", ".", "", "../elsewhere", "/etc"])
def test_a_cell_cannot_point_outside_the_sweep(tmp_path, folder):
    write_sweep(tmp_path, Sweep(keys=[], cells=[Cell(values={}, folder=folder)]))
    with pytest.raises(ConfigError, match="damaged"):
        read_sweep(tmp_path)
