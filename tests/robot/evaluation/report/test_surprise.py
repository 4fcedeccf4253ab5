"""The monitor's map and its notice, from a real run to the page."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from policyloop import evaluate
from policyloop.policies.python import FunctionPolicy
from policyloop.robot.evaluation.report import write_report
from tests.consoles import sway
from tests.robot.evaluation.report.test_page import SETTLED
from tests.surprises import NOTICE, SpotMonitor, SpotRobot, overlaid, seen, spot_at

pytestmark = pytest.mark.slow


def run(out, monitor):
    policy = FunctionPolicy(sway, "sway", [0], "")
    evaluate(SpotRobot(), policy, episodes=2, max_ticks=48, monitor=monitor, out=out)
    return out


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    return write_report([run(root / "watched", SpotMonitor(blind_at=12)), run(root / "plain", None)]).as_uri()


def expect_looks(page, looks):
    page.wait_for_function(SETTLED)
    for video in page.locator("video").all():
        # A frame reaches the screen a moment after its seek has ended.
        assert any(seen(video) == looks for _ in range(20)), seen(video)


def test_the_map_lies_on_the_frame_of_its_tick_at_any_shape(page, written, tmp_path):
    page.goto(f"{written}#view=episode&run=0&row=1")
    expect(page.locator("video")).to_have_count(2)
    for tick, width in [(11, 1366), (23, 1366), (13, 700)]:
        page.set_viewport_size({"width": width, "height": 768})
        page.get_by_label("Tick", exact=True).fill(str(tick))
        expect_looks(page, overlaid(spot_at(tick)))
        page.screenshot(path=tmp_path / f"{tick}.png")
    page.get_by_label("Back a tick").click()
    expect_looks(page, {"spot": [spot_at(12)]})
    assert "policyloop/surprise" not in page.locator("main").inner_text()


def test_the_map_follows_a_playing_video(page, written):
    page.goto(f"{written}#view=episode&run=0&row=0")
    page.wait_for_function(SETTLED)
    # This runs after the page's own callback for each frame, and notes the column that is drawn as an alarm.
    page.evaluate("""() => {
      const [video, canvas] = ["video", "figure canvas"].map((name) => document.querySelector(name));
      const isAlarm = (column) => [0, 1, 2].some((row) => canvas.getContext("2d").getImageData(
        (column + 0.5) * canvas.width / 8, (row + 0.5) * canvas.height / 4, 1, 1).data[3]);
      window.drawn = [];
      const note = (_, { mediaTime }) => {
        if (!canvas.hidden) drawn.push([Math.round(30 * mediaTime), [...Array(8).keys()].filter(isAlarm)]);
        video.requestVideoFrameCallback(note);
      };
      video.requestVideoFrameCallback(note);
    }""")
    page.get_by_label("Speed").select_option("0.25")
    page.get_by_role("button", name="Play").click()
    expect(page.locator(".clock")).to_contain_text("tick 47")
    drawn = page.evaluate("drawn")
    assert len(drawn) > 3 and all(columns == [tick % 8] for tick, columns in drawn), drawn


def test_the_switch_holds_for_the_whole_report(page, written):
    page.goto(f"{written}#view=episode&run=0&row=0")
    page.get_by_label("Monitor's surprise").uncheck()
    page.get_by_role("button", name="Next").click()
    expect(page.locator("h1")).to_have_text("Episode 1")
    page.get_by_label("Tick", exact=True).fill("20")
    expect_looks(page, {"spot": [spot_at(20)]})
    page.get_by_label("Monitor's surprise").check()
    expect_looks(page, overlaid(spot_at(20)))


def test_the_notice_is_shown_as_text_and_a_plain_run_has_neither(page, written):
    page.goto(written)
    expect(page.locator(".finding", has_text="left a notice on 2 episodes")).to_contain_text(NOTICE)
    page.goto(f"{written}#view=pair&a=0&b=1&seed=0")
    expect(page.locator("video")).to_have_count(4)
    expect(page.locator(".notice")).to_have_text([f"Monitor: {NOTICE}"])
    expect(page.locator(".surprise-legend")).to_have_count(1)


def test_a_damaged_map_is_named(tmp_path):
    file = next(run(tmp_path / "run", SpotMonitor()).glob("dataset/data/*/file-001.parquet"))
    table = pq.read_table(file)
    cells = [cell.replace("4x8", "4x9") for cell in table["trace.extras"].to_pylist()]
    place = table.column_names.index("trace.extras")
    pq.write_table(table.set_column(place, "trace.extras", pa.array(cells)), file)
    content = (write_report([tmp_path / "run"]).parent / "content.js").read_text()
    assert "map of the camera 'wide' is damaged at tick 0" in content
