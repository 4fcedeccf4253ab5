import csv
import json
import shutil

import pytest
from msgspec.structs import replace

from policyloop import ActionKind, ConfigError
from policyloop.robot.evaluation.comparison import compare_episodes
from policyloop.robot.evaluation.report import write_report
from policyloop.robot.evaluation.sweep import Cell, Sweep, write_sweep
from policyloop.robot.files import write_json
from tests.fakes import SPEC
from tests.runs import ended, write_run


def read(page, script="content.js"):
    text = (page.parent / script).read_text(encoding="ascii")
    return json.loads(json.loads(text.partition("JSON.parse(")[2].removesuffix(");\n")))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    episodes = [ended(0, ticks=40, alarm_causes=["replan: Look."]), ended(1, "timeout", ticks=21)]
    spec = replace(SPEC, action_kind=ActionKind.JOINT_VELOCITY, cameras=())
    return write_run(tmp_path_factory.mktemp("runs") / "run", episodes, spec, monitored=True)


def test_a_trace_holds_what_happened_when(recorded, tmp_path):
    page = write_report([recorded], tmp_path)
    trace = read(page, "traces/0-0.js")
    assert trace["requests"] == [[0, 2], [20, 22]]
    assert trace["chunks"] == [[2, 20, 0, 0], [22, 40, 1, 0]]
    marks = {name: spans for name, spans in trace["marks"].items() if spans}
    assert marks == {"starting": [[0, 2]], "stalled": [[20, 22]], "clipped": [[5, 6]], "alarm": [[20, 21]]}
    assert (trace["score"][20], trace["threshold"][20]) == (2, 1)
    unanswered = read(page, "traces/0-1.js")
    assert unanswered["requests"] == [[0, 2], [20, None]] and unanswered["score"] == []
    said = str(read(page)["runs"][0]["findings"])
    assert "All 2 came straight after an alarm" in said and "changed b, on 2 ticks" in said


def test_a_velocity_is_not_plotted_against_a_position(recorded, tmp_path):
    signals = read(write_report([recorded], tmp_path), "traces/0-0.js")["signals"]
    assert [(s["name"], s["unit"], "sent" in s, "measured" in s) for s in signals] == [
        ("a", "rad/s", True, False),
        ("b", "rad/s", True, False),
        ("grip", "opening", True, True),
        ("a", "rad", False, True),
        ("b", "rad", False, True),
    ]
    assert (signals[1]["requested"][5], signals[1]["sent"][5], signals[4]["measured"][5]) == (
        0.96,
        -0.04,
        -0.05,
    )


def test_a_damaged_episode_is_told_of_and_the_rest_is_shown(recorded, tmp_path):
    run = shutil.copytree(recorded, tmp_path / "run")
    write_report([run])
    max(run.glob("dataset/data/*/*.parquet")).write_bytes(b"torn")
    page = write_report([run])
    (shown,) = read(page)["runs"]
    assert [row["flags"] for row in shown["rows"]] == [{}, None]
    assert shown["findings"][0]["title"] == "The recording of 1 episode cannot be read"
    assert [path.name for path in page.parent.glob("traces/*")] == ["0-0.js"]


def test_another_runs_dataset_is_not_shown_as_this_ones(recorded, tmp_path):
    run = write_run(tmp_path, [ended(7, ticks=40)])
    shutil.copytree(recorded / "dataset", run / "dataset")
    assert "is not that of" in read(write_report([run]))["runs"][0]["findings"][0]["detail"]


def test_text_in_the_csv_is_no_formula(tmp_path):
    run = write_run(
        tmp_path / "=run", [ended(instruction='=1+1, "杯"\n', cause="@x")], faults=[ended(1, "link_fault")]
    )
    with (write_report([run]).parent / "episodes.csv").open(encoding="utf-8-sig", newline="") as file:
        kept, fault = csv.DictReader(file)
    assert (kept["run"], kept["instruction"], kept["cause"]) == ("'=run", '\'=1+1, "杯"\n', "'@x")
    assert (fault["outcome"], fault["episode"]) == ("fault", "")


def test_a_trial_stays_blind_until_it_ends_and_keeps_its_own_rule(tmp_path):
    sides = {
        side: [ended(seed, "failure", milestone=far) for seed in range(9)]
        for side, far in zip("ab", (1, 2), strict=True)
    }
    for side, episodes in sides.items():
        write_run(tmp_path / "trial" / side, episodes)
    write_json(tmp_path / "trial/trial.json", {"format": 1, "shuffle": 1})
    with pytest.raises(ConfigError, match="would unblind it"):
        write_report([tmp_path / "trial"])
    write_run(tmp_path / "other", [])
    content = read(write_report([tmp_path]))
    assert [run["name"] for run in content["runs"]] == ["other"] and "unblind" in content["left_out"][0]

    verdict = compare_episodes(*sides.values(), alpha=0.2, by="milestones")
    write_json(tmp_path / "trial/trial.json", {"format": 1, "shuffle": 1, "comparison": verdict})
    verdicts = read(write_report([tmp_path / "trial"]))["verdicts"]
    assert verdicts["0-1"]["words"] == verdict.verdict and verdict.winner == "B"
    assert verdicts["1-0"]["words"].startswith("A is better")


def test_an_unfinished_sweep_shows_the_cells_that_it_has(tmp_path):
    cells = [Cell(values={"horizon": text}, folder=f"cell{text}") for text in "48"]
    write_sweep(tmp_path, Sweep(keys=["horizon"], cells=cells))
    write_run(tmp_path / "cell8", [ended()])
    content = read(write_report([tmp_path, tmp_path / "cell8/results.json"]))
    assert [run["name"] for run in content["runs"]] == ["horizon=8"]
    assert content["left_out"] == [f"1 of the 2 cells of {tmp_path.name} have not begun."]


def test_bad_input_is_refused_and_nothing_is_lost(tmp_path):
    run = write_run(tmp_path / "run", [ended()])
    for runs, message in [([], "Name a run"), ([run, tmp_path / "typo"], "typo. It is not a folder")]:
        with pytest.raises(ConfigError, match=message):
            write_report(runs)
    assert not (run / "report").exists()
    (run / "report").mkdir()
    (run / "report/index.html").write_text("mine")
    with pytest.raises(ConfigError, match="something other than a report"):
        write_report([run])
    assert (run / "report/index.html").read_text() == "mine"
    with pytest.raises(ConfigError, match="Cannot write"):
        write_report([run], run / "results.json")
