"""What the report says of runs, held against the command, the data and a second browser."""

import csv
import shutil

import av
import cv2
import numpy as np
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from policyloop import Camera
from policyloop.robot.evaluation.report import write_report
from tests.commands import in_process
from tests.firefox import firefox
from tests.robot.evaluation.report.test_page import SETTLED, expect_at
from tests.runs import FILMED, ended, tick_shown, write_run

pytestmark = pytest.mark.slow


def configured(root, outcome, text):
    write_run(root, [ended(seed, outcome, ticks=9) for seed in range(12)])
    (root / "config.yaml").write_text(text)
    return root


def test_compare_shows_the_commands_differences_and_its_warning(page, tmp_path):
    monitor = "monitor: {_target_: a.b.Latent, path: here}"
    a = configured(tmp_path / "a", "timeout", f"max_ticks: 30\nlatency_ms: 0\n{monitor}")
    b = configured(tmp_path / "b", "success", "max_ticks: null\nlatency_ms: 50..200\nmonitor: null")
    said = in_process("compare", str(a), str(b))
    page.goto(f"{write_report([a, b]).as_uri()}#view=compare")
    warning = said.stderr.removeprefix("Warning: ").strip()
    assert warning.endswith("they differ in max_ticks.")
    expect(page.locator(".notice.warn")).to_contain_text(f"{warning} B is better")
    cells = page.locator(".card", has_text="What differs").locator("td").all_inner_texts()
    assert cells == ["max_ticks", "30", "null", "latency_ms", "0", "50..200", "monitor", "Latent", "null"]
    rows = zip(cells[::3], cells[1::3], cells[2::3], strict=True)
    assert said.stdout.startswith("".join(f"{key}: A has {x}, B has {y}\n" for key, x, y in rows))

    page.get_by_role("link", name="Summary").click()
    expect(page.locator(".notice.warn")).to_contain_text(warning)
    expect(page.locator(".finding", has_text="injected")).to_have_count(0)
    page.get_by_label("Run").select_option("b")
    expect(page.locator(".finding", has_text="A latency of 50..200 ms was injected")).to_have_count(1)


@pytest.fixture(scope="module")
def filmed(tmp_path_factory):
    episodes = [ended(0, ticks=45, alarm_causes=["replan: moved"]), ended(1, ticks=40), ended(2, ticks=9)]
    spec = replace(FILMED, cameras=(FILMED.cameras[0], Camera("odd", 241, 320)))
    return write_run(tmp_path_factory.mktemp("runs") / "m", episodes, spec, monitored=True)


def test_a_bookmark_keeps_its_run_and_tick_when_runs_are_added_or_damaged(page, filmed, tmp_path):
    shutil.copytree(filmed, tmp_path / "m")
    page.goto(f"{write_report([tmp_path]).as_uri()}#view=episode&row=1")
    page.get_by_label("Tick", exact=True).fill("17")
    page.wait_for_url("**tick=17")
    bookmark = page.url
    write_run(tmp_path / "a", [ended(7), ended(8)])
    (write_run(tmp_path / "b", [ended(7)]) / "results.json").write_text("{")
    (write_run(tmp_path / "c", [ended(7)]) / "config.yaml").write_text("a: [")
    write_report([tmp_path])
    page.goto("about:blank")
    page.goto(bookmark)
    expect(page.locator("main a").first).to_have_text("\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK} m")
    expect_at(page, 17, [17, 17])
    page.get_by_role("link", name="Summary").click()
    expect(page.locator(".notice", has_text="cannot be read")).to_contain_text(
        ["results.json", "config.yaml"]
    )
    page.goto(bookmark.replace("run=m", "run=gone"))
    expect(page.locator("main")).to_have_text("This report has no run named “gone”.")


def test_an_alarms_whole_bar_seeks_its_tick_and_space_plays_after_next(page, filmed):
    page.goto(f"{write_report([filmed]).as_uri()}#view=episode&row=0")
    timeline = page.locator(".js-plotly-plot").first
    alarm = timeline.locator(".trace.bars").last.locator(".point path")
    expect(alarm).to_have_count(1)
    assert timeline.evaluate("(plot) => plot.data.at(-1).name") == "alarms"
    for share in (0.15, 0.85):
        page.get_by_label("Tick", exact=True).fill("3")
        box = alarm.bounding_box()
        page.mouse.click(box["x"] + share * box["width"], box["y"] + box["height"] / 2)
        expect(page.locator(".clock")).to_contain_text("tick 20")
        page.wait_for_timeout(400)  # Or the two clicks would be a double click.
    page.get_by_role("button", name="Next").click()
    expect(page.locator("h1")).to_have_text("Episode 1")
    page.keyboard.press("Space")
    expect(page.locator(".clock")).to_contain_text("tick 39")
    expect(page.locator("h1")).to_have_text("Episode 1")


def test_a_sweep_shows_every_cell_its_stalls_and_its_table(page, tmp_path):
    keys = "policy=expert strategy=sync,async latency_ms=0,200 episodes=1 record=false backend.cameras=[]"
    in_process("eval", "-m", *keys.split(), f"out={tmp_path}/sweep")
    page.goto(write_report([tmp_path / "sweep"]).as_uri())
    expect(page.locator(".sweep.js-plotly-plot")).to_have_count(4)
    plots = page.locator(".sweep").evaluate_all("(all) => all.map((plot) => plot.data)")
    for plot in plots:
        points = [
            point for line in plot for point in zip(line["x"], line["y"], line["marker"]["size"], strict=True)
        ]
        assert len(set(points)) == 4
    with page.expect_download() as download:
        page.get_by_text("Download this table").click()
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert [(row["strategy"], row["latency_ms"]) for row in rows[:2]] == [("sync", "0"), ("sync", "200")]
    (_, slow_s), (none, stalled) = (plot[0]["y"] for plot in plots[2:])
    assert slow_s == pytest.approx(float(rows[1]["seconds_to_success"]), abs=1e-3)
    assert none == 0 < stalled == pytest.approx(int(rows[1]["stalled_ticks"]) / int(rows[1]["ticks"]))


def test_videos_are_in_the_format_that_safari_takes_and_play_in_firefox(filmed, tmp_path):
    report = write_report([filmed], tmp_path / "report")
    copies = list(report.parent.glob("videos/*"))
    assert len(copies) == 6
    for path in copies:
        with av.open(path) as file:
            stream = file.streams.video[0]
            assert (stream.codec.name, stream.profile, stream.pix_fmt) == ("h264", "High", "yuv420p")

    def shown():
        screen = cv2.imdecode(np.frombuffer(tab.screenshot(), np.uint8), cv2.IMREAD_COLOR)
        boxes = tab.evaluate("[...document.querySelectorAll('video')].map((v) => v.getBoundingClientRect())")
        edges = ([int(box[side]) for side in ("top", "bottom", "left", "right")] for box in boxes)
        return [tick_shown(screen[top:bottom, left:right]) for top, bottom, left, right in edges]

    with firefox(tmp_path / "profile") as tab:
        tab.goto(f"{report.as_uri()}#view=episode&run=m&row=0&tick=13")
        tab.wait_for(f"document.querySelectorAll('.js-plotly-plot').length === 5 && {SETTLED}")
        assert any(shown() == [13, 13] for _ in range(50)), shown()
        tab.evaluate("document.querySelector('.play').click()")
        tab.wait_for(f"document.querySelector('.clock').textContent.endsWith('tick 44') && {SETTLED}")
        assert any(shown() == [44, 44] for _ in range(50)), shown()
