"""The report in a real browser, opened from disk."""

import shlex
import shutil

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from policyloop.robot.cli.main import main
from policyloop.robot.evaluation.report import write_report
from tests.commands import policyloop
from tests.runs import FILMED, ended, tick_shown, write_run

NASTY = "<img src=x onerror=alert(1)> \"a' & #?% 杯"
SETTLED = "[...document.querySelectorAll('video')].every((video) => video.readyState > 1 && !video.seeking)"


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    root, told = tmp_path_factory.mktemp("runs"), {"instruction": f"</script>{NASTY}"}
    episodes = [
        ended(0, ticks=45, alarm_causes=[f"replan: {NASTY}"], **told),
        ended(1, "timeout", ticks=12, **told),
        ended(2, ticks=31, policy_calls=2, intervention_ticks=4, **told),
    ]
    lost = {"faults": [ended(3, "link_fault", cause=NASTY, ticks=3)], "redone": [ended(3, "redo")]}
    first = write_run(root / NASTY, episodes, FILMED, monitored=True, **lost, **told)
    next(first.glob("dataset/videos/*.small/*/file-001.mp4")).write_text("not a video")
    second = write_run(root / "plain", [ended(0, "timeout", ticks=24), ended(1, ticks=6)], FILMED)
    return write_report([first, second]).as_uri()


def frames(page):
    """The tick that each video really has on the screen."""
    page.wait_for_function(SETTLED)
    screen = cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), cv2.IMREAD_COLOR)
    boxes = [map(int, video.bounding_box().values()) for video in page.locator("video").all()]
    return [tick_shown(screen[y : y + height, x : x + width]) for x, y, width, height in boxes]


def expect_at(page, tick, shown):
    expect(page.locator(".clock")).to_have_text(f"{tick / 30:.2f} s · tick {tick}")
    # A frame reaches the screen a moment after its seek has ended.
    assert any(frames(page) == shown for _ in range(50)), frames(page)


def x_of(page, plot, tick):
    """By Plotly's own axis, which the page does not use for this."""
    axis = "(plot, s) => plot._fullLayout.xaxis.l2p(s) + plot._fullLayout.xaxis._offset"
    return plot.bounding_box()["x"] + plot.evaluate(axis, tick / 30)


def test_the_list_filters_and_text_stays_text(page, two_runs):
    page.goto(two_runs)
    expect(page.locator("h1")).to_have_text(NASTY)
    expect(page.locator("main")).to_contain_text(f"</script>{NASTY}")
    expect(page.locator(".tile").first).to_contain_text("Success without takeover33%1 of 3")
    page.locator(".finding", has_text="A fault cut 1 episode short").get_by_role("link").click()
    rows = page.locator("tbody tr")
    expect(rows).to_contain_text([f"link fault: {NASTY}"])
    rows.click()
    expect(page.locator("main")).to_contain_text("There is no recording of this episode")
    assert page.locator("img").count() == 0

    page.get_by_role("link", name="Episodes").click()
    outcomes = rows.locator("td:nth-child(3) .chip")
    expect(outcomes).to_have_text(["success", "failure", "success after takeover", "fault", "redone"])
    page.get_by_label("Events").select_option("With an alarm")
    expect(outcomes).to_have_text(["success"])
    page.get_by_label("Quality").select_option("Flag: short")
    expect(page.locator(".empty")).to_have_text("No episode passes these filters.")
    page.get_by_label("Events").select_option("Any events")
    expect(outcomes).to_have_text(["failure"])
    page.go_back()
    expect(page.get_by_label("Events")).to_have_value("alarmed")
    with page.expect_download() as download:
        page.get_by_text("Download CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 1 + 5 + 2


def test_videos_play_and_seek_to_the_very_frame(page, two_runs):
    page.goto(f"{two_runs}#view=episode&row=0")
    plots = page.locator(".js-plotly-plot")
    expect(plots).to_have_count(5)
    expect_at(page, 0, [0, 0])
    for plot, tick in [(plots.nth(0), 29), (plots.nth(1), 10), (plots.nth(2), 43)]:
        page.mouse.click(x_of(page, plot, tick), plot.bounding_box()["y"] + 30)
        expect_at(page, tick, [tick, tick])
    page.keyboard.press("ArrowLeft")
    expect_at(page, 42, [42, 42])
    page.locator(".events tr", has_text=NASTY).click()
    expect_at(page, 20, [20, 20])
    expect(page.locator(".now .chip")).to_have_text(["stalled", "alarm"])

    y = plots.nth(1).bounding_box()["y"] + 30
    page.mouse.move(x_of(page, plots.nth(1), 15), y)
    page.mouse.down()
    page.mouse.move(x_of(page, plots.nth(1), 30), y, steps=3)
    page.mouse.up()
    expect(page.get_by_text("Reset zoom")).to_be_visible()
    assert plots.last.evaluate("(plot) => plot.layout.xaxis.range") == pytest.approx([0.5, 1], abs=0.01)
    cursor = page.locator(".cursor").first.bounding_box()["x"]
    assert cursor == pytest.approx(x_of(page, plots.first, 20), abs=1.5)
    plots.nth(1).dblclick()
    expect(page.get_by_text("Reset zoom")).to_be_hidden()
    assert plots.last.evaluate("(plot) => plot.layout.xaxis.range") == [0, 1.5]
    page.get_by_label("Tick", exact=True).fill("20")

    page.get_by_role("button", name="Play").click()
    expect_at(page, 44, [44, 44])
    assert (
        page.locator("video").first.evaluate("(video) => video.played.end(0) - video.played.start(0)") > 0.5
    )

    # The next episode has a damaged video. The other still plays.
    page.keyboard.press("n")
    expect(page.locator("h1")).to_have_text("Episode 1")
    expect(page.locator(".cameras")).to_contain_text("This video cannot be played.")
    page.get_by_role("button", name="Play").click()
    expect_at(page, 11, [11])


def test_two_runs_share_one_scrubber(page, two_runs):
    page.goto(two_runs)
    page.get_by_text("Compare seed by seed").click()
    expect(page.locator(".notice")).to_contain_text("Undecided after 2 pairs.")
    page.get_by_label("only A succeeded").click()
    expect(page.locator(".pager")).to_contain_text("of 1")
    page.locator("tbody tr").first.click()
    page.get_by_label("Tick", exact=True).fill("17")
    expect_at(page, 17, [17] * 4)
    page.keyboard.press("Space")
    expect_at(page, 44, [44, 44, 23, 23])
    expect(page.locator(".now").last).to_have_text("ended")


def test_many_episodes_are_paged_and_load_no_plots(page, tmp_path):
    many = write_run(tmp_path / "many", [ended(seed, ticks=1 + seed) for seed in range(1000)])
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(write_report([many, write_run(tmp_path / "none", [])]).as_uri())
    expect(page.locator(".notice")).to_contain_text("no scored seed in common")
    page.get_by_role("link", name="Episodes").first.click()
    page.get_by_label("Next page").click()
    expect(page.locator(".pager")).to_contain_text("51\N{EN DASH}100 of 1,000")
    assert page.locator("tbody tr").count() == 50
    page.get_by_label("Order").select_option("Longest first")
    expect(page.locator("tbody td").first).to_have_text("999")
    page.get_by_label("Run").select_option("none")
    expect(page.locator(".empty")).to_have_text("This run has no episodes yet.")
    page.get_by_role("link", name="Summary").click()
    expect(page.locator(".finding")).to_contain_text("No episode has an outcome yet")
    assert "NaN" not in page.inner_text("main")
    assert not [url for url in asked if "plotly" in url or "/traces/" in url]


def test_a_simulated_sweep_from_the_command_line(page, tmp_path, capsys, monkeypatch):
    keys = "policy=expert strategy=sync latency_ms=0,200 episodes=1 max_ticks=24"
    said = policyloop("eval", "-m", *keys.split(), "out=my sweep", cwd=tmp_path).stdout
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split(said.partition("Report: policyloop ")[2].splitlines()[0])) == 0
    assert capsys.readouterr().out.split()[-1] == (tmp_path / "my sweep/report/index.html").as_uri()
    moved = shutil.move(tmp_path / "my sweep", tmp_path / "moved")

    page.goto((moved / "report/index.html").as_uri())
    expect(page.locator(".sweep .point")).to_have_count(6)  # No time to success.
    assert page.locator(".sweep").first.evaluate("(plot) => plot.data[0].x") == [0, 200]
    page.locator(".sweep .point").nth(1).click(force=True)
    expect(page.get_by_label("Run").locator(":checked")).to_have_text("latency_ms=200")
    page.locator("tbody tr").click()
    page.get_by_role("button", name="Play").click()
    expect(page.locator(".clock")).to_contain_text("tick 23")
    assert page.locator("video").evaluate_all("(all) => all.map((video) => video.videoWidth)") == [96, 96]
    page.get_by_role("link", name="Summary").click()
    expect(page.locator("main")).to_contain_text("Inference (p90 200 ms) holds the arm under strategy=sync.")
