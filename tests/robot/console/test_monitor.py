"""What a monitor shows in the console, its call for the operator, and the outcomes that it is told."""

import pytest
from playwright.sync_api import expect

from tests import surprises
from tests.browser import chromium, page  # noqa: F401
from tests.commands import results
from tests.consoles import SWAY, arm_keys, console, serial
from tests.robot.console.test_page import Operator
from tests.surprises import CAUSE, NOTICE, overlaid, seen, spot_at

pytestmark = pytest.mark.slow


def own(key, name, notes=None):
    return f"{key}={{_target_:'{surprises.__file__}:{name}'" + (f",notes:'{notes}'}}" if notes else "}")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spots")
    with console(folder, own("backend", "SpotRobot"), own("monitor", "SpotMonitor", folder), *SWAY) as client:
        yield client


@pytest.fixture
def spots(shared):
    yield shared
    shared.settle()


def test_each_live_picture_has_the_map_of_that_very_picture(page, spots, tmp_path):  # noqa: F811
    user = Operator(page, spots, "Collect")
    expect(page.locator(".notice.warn:visible")).to_have_text(f"Monitor: {NOTICE}")
    expect(page.locator(".surprise-legend:visible")).to_have_count(0)
    spots.send("run")
    expect(page.locator(".surprise-legend:visible")).to_have_count(1)
    for _ in range(3):
        shown = page.evaluate("link.picturesSeen")
        page.wait_for_function("(shown) => link.picturesSeen > shown", arg=shown)
        for image in page.locator(".cameras img:visible").all():
            looks = seen(image)
            assert looks == overlaid(*looks.get("alarm on the spot", [None])), looks
    page.screenshot(path=tmp_path / "running.png")
    page.locator(".surprise-legend:visible input").uncheck()
    assert list(seen(page.locator(".cameras img:visible").last)) == ["spot"]
    page.locator(".surprise-legend:visible input").check()
    expect(page.locator("canvas.surprise:visible")).to_have_count(2)
    user.press("Space")
    user.sees("Paused in Debug")
    expect(page.locator("canvas.surprise:visible")).to_have_count(0)


def test_a_call_holds_says_why_and_shows_where_until_the_operator_continues(page, spots, tmp_path):  # noqa: F811
    user = Operator(page, spots, "Debug")
    user.button("Run").click()
    spots.play_on(9)
    (spots.folder / "call").touch()
    expect(page.get_by_role("alert")).to_contain_text(CAUSE)
    user.sees("Paused")
    user.reads("It is shown as it was at the call.")
    state = spots.state()
    assert state["called"] and CAUSE in state["notice"]
    # The picture is live, and the spot has moved on by one tick.
    image = page.locator(".cameras img:visible").last
    looks = next(each for each in (seen(image) for _ in range(20)) if "alarm off the spot" in each)
    tick = next(tick for tick in range(24) if [spot_at(tick)] == looks["alarm off the spot"])
    assert looks["spot"] == [spot_at(tick + 1)]
    page.screenshot(path=tmp_path / "called.png")
    spots.send("pause")
    assert serial(spots.state()) == serial(state)

    user.key("Enter", "Continue")
    assert not spots.play_on()["called"]
    expect(page.get_by_role("alert")).to_have_count(0)
    spots.settle()
    expect(page.locator("canvas.surprise:visible")).to_have_count(0)
    episode = results(spots.folder / "runs/out/debug-1")["episodes"][-1]
    assert (episode["alarm_causes"], episode["monitor_notice"]) == ([f"stop: {CAUSE}"], NOTICE)


def test_each_way_of_judging_an_arms_episode_tells_the_monitor_once(tmp_path):
    keys = [*arm_keys(tmp_path), own("monitor", "Learner", tmp_path), "confirm=false"]
    with console(tmp_path, *keys) as arm:

        def roll_out(command, outcome, then="idle"):
            arm.send(command)
            if command != "run":
                arm.until("ready")
                arm.send("resume")
            arm.play_on()
            arm.send("score", outcome=outcome)
            arm.until(then)

        roll_out("run", "success")
        roll_out("evaluate", "failure")
        roll_out("evaluate", "redo", then="ready")
        arm.settle()
        roll_out("collect", "success", then="review")
        arm.send("discard")
        roll_out("collect", "failure", then="review")
        assert arm.send("keep", success=True)["monitor_notice"] == "The last outcome was True."
    assert (tmp_path / "outcomes").read_text().split() == ["True", "False", "True"]
    (scored,) = results(tmp_path / "runs/out/evaluate-1")["episodes"]
    assert scored["monitor_notice"] == "The last outcome was False."
