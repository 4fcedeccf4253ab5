"""Each workflow in a real browser, against the simulator."""

import json
import random
import signal

import pytest
from playwright.sync_api import expect

from policyloop import Dataset
from tests.browser import chromium, page  # noqa: F401
from tests.commands import results
from tests.consoles import SWAY, console, measured, serial

HOSTILE = "<img src=x onerror=alert(1)> \"'${oc.env:HOME} 拿起方块"
SLOW = """
const { send } = WebSocket.prototype;
WebSocket.prototype.send = function (data) {
  if (data === "stop") return send.call(this, data);
  setTimeout(() => send.call(this, data), 400);
};
"""
"""A browser that keeps up with two updates a second, which also makes the tests cheaper.

A stop goes at once, or it could arrive after the test has cleared it.
"""
KEYS = [*SWAY, "max_ticks=100000"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    keys = ["teleop=keyboard", "monitor=latent", "trial.milestones=[reach,'<i>grasp']"]
    with console(tmp_path_factory.mktemp("sim"), *KEYS, *keys) as client:
        yield client


@pytest.fixture
def sim(shared):
    yield shared
    shared.settle()


class Operator:
    def __init__(self, page, client, tab):  # noqa: F811
        self.page, self.press = page, page.keyboard.press
        page.add_init_script(SLOW)
        if tab == "Debug":
            page.goto(client.link)
        else:  # As after a reload, which spares drawing Debug's plots.
            page.add_init_script(f"sessionStorage.token = '{client.token}'")
            page.goto(f"http://{client.host}/#{tab.lower()}")
        self.sees("Holding")

    def go(self, tab):
        self.page.get_by_role("link", name=tab).click()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def key(self, key, button):
        expect(self.button(button)).to_be_enabled()
        self.press(key)

    def sees(self, status):
        expect(self.page.locator(".status")).to_have_text(status)

    def reads(self, text):
        expect(self.page.locator("main").get_by_text(text).locator("visible=true").first).to_be_visible()


def test_debug_moves_steps_stops_and_holds_for_a_vanished_browser(page, sim):  # noqa: F811
    user, home = Operator(page, sim, "Debug"), measured(sim.state())
    camera = page.get_by_alt_text("Camera front").first
    expect(camera).to_have_js_property("naturalWidth", 96)
    assert "token" not in page.url and not sim.state()["ticks"]
    before = camera.get_attribute("src")
    user.button("Shove the cube").click()
    expect(camera).not_to_have_attribute("src", before)

    user.button("Jog shoulder_pan up").click()
    sim.until(lambda state: state["phase"] == "idle" and measured(state)[0] > home[0] + 0.05)
    user.button("Go home").click()
    sim.until(lambda state: state["phase"] == "idle" and abs(measured(state)[0] - home[0]) < 0.01)

    user.key("n", "Preview")
    user.reads("A commit executes the first 8 of 16 actions.")
    expect(page.locator(".model .ghost")).to_have_count(2)
    shown = sim.state()
    assert not shown["ticks"]
    user.key("c", "Commit")
    played = sim.until(lambda state: state["phase"] == "idle" and state["ticks"])
    target = shown["debug"]["preview"]["commands"][len(played["ticks"])][0]
    assert played["joints"][0]["sent"] == pytest.approx(target, abs=1e-3)

    user.button("Run").click()
    state = sim.play_on(20)
    assert all(any(tick[key] is not None for tick in state["ticks"]) for key in ("score", "reply_ms"))
    page.get_by_label("Horizon").focus()
    user.press("Space")
    page.get_by_label("Horizon").blur()
    user.sees("Paused")
    expect(page.locator(".js-plotly-plot:visible")).to_have_count(3)
    user.key("Enter", "Continue")
    user.sees("Running")
    user.press("Escape")
    user.sees("Stopped")
    expect(user.button("Run")).to_be_disabled()
    user.button("Clear the stop").click()
    user.sees("Holding")
    assert results(sim.folder / "runs/out/debug-1")["episodes"][0]["stop_reason"] == "stop_input"
    change_settings_and_vanish(page, user, sim)


def change_settings_and_vanish(page, user, sim):  # noqa: F811
    page.get_by_label("Instruction").fill(HOSTILE)
    user.press("Enter")
    sim.until(lambda state: state["settings"]["instruction"] == HOSTILE)
    user.button("Run").click()
    sim.play_on()
    page.get_by_label("Strategy").select_option("rtc")
    expect(page.get_by_role("status")).to_contain_text("strategy=rtc is not possible")
    expect(page.get_by_label("Strategy")).to_have_value("auto")
    assert "409" in page.problems.pop()
    sim.play_on()
    page.get_by_label("Strategy").select_option("sync")
    sim.until(lambda state: state["settings"]["strategy"] == "sync" and state["phase"] == "running")
    sim.play_on()
    page.close()
    held = sim.until("paused")
    assert "went away" in held["notice"] and serial(sim.state()) == serial(held)
    sim.settle()
    newest = max(sim.folder.glob("runs/out/debug-*"))
    assert results(newest)["setup"]["strategy"] == "sync" and results(newest)["episodes"]


def test_collect_keeps_and_discards_and_results_play_the_video(page, sim):  # noqa: F811
    sim.send("configure", instruction=HOSTILE)
    user = Operator(page, sim, "Collect")
    user.reads(HOSTILE)
    user.button("Start by policy").click()
    sim.play_on()
    user.key("e", "End episode")
    user.key("d", "Discard")

    user.key("Enter", "Start by teleop")
    start = sim.play_on()["joints"][0]["sent"]
    user.reads("choose a joint")  # The page takes the arrows only once it has heard who drives.
    user.press("ArrowUp")
    sim.until(lambda state: state["joints"][0]["sent"] > start + 0.01)
    user.key("e", "End episode")
    user.key("s", "Keep as a success")
    expect(page.locator("td:visible", has_text=HOSTILE)).to_have_count(1)
    assert len(Dataset(sim.folder / "runs/out/teleop-1")) == 1
    assert not results(sim.folder / "runs/out/collect-1")["episodes"]
    dataset = Dataset(sim.folder / "runs/out/teleop-1")
    columns = dataset.columns(0)
    assert columns["next.success"].tolist() == [False] * (len(columns["action"]) - 1) + [True]
    assert dataset.episodes[0].result["instruction"] == HOSTILE and columns["intervention"].all()
    by_policy, by_teleoperator = sim.subscriber_saw()[-2:]
    assert by_policy and not any(by_policy) and by_teleoperator == columns["intervention"].tolist()

    user.go("Results")
    for run in ("teleop-1", "collect-1"):
        page.get_by_label(f"Compare out/{run}").check()
    user.button("Compare").click()
    report = page.frame_locator("iframe")
    expect(report.locator(".name")).to_have_text(["Ateleop-1", "Bcollect-1"])
    report.get_by_role("link", name="Episodes").first.click()
    report.locator("tr.link").first.click()
    video = report.locator("video").first
    video.evaluate("video => video.play()")
    assert video.evaluate("video => video.videoWidth") == 96
    expect(page.locator("img[src=x]")).to_have_count(0)
    report.locator("h1").click()
    unstopped = sim.state()  # The request never arrives, as when all of the browser's connections are taken.
    page.route("**/api/stop", lambda route: route.fulfill(json=unstopped))
    user.press("Escape")
    user.sees("Stopped")


def test_one_policy_is_scored_by_key_and_a_frozen_loop_shows(page, sim):  # noqa: F811
    user = Operator(page, sim, "Evaluate")
    for key, button in (("s", "Success"), ("f", "Failure")):
        user.key("Enter", "Start")
        sim.play_on()
        user.key("2", "<i>grasp")
        expect(user.button("reach")).to_have_attribute("aria-pressed", "true")
        user.key(key, button)
    user.reads("1 of 2, 95% interval 9–91%")  # noqa: RUF001
    episodes = results(sim.folder / "runs/out/evaluate-1")["episodes"]
    assert [(e["seed"], e["success"], e["milestone"]) for e in episodes] == [(0, True, 2), (1, False, 2)]

    sim.child.send_signal(signal.SIGSTOP)  # The server still answers, with what it last knew.
    try:
        expect(page.locator(".silence")).to_contain_text("No update for")
    finally:
        sim.child.send_signal(signal.SIGCONT)
    expect(page.locator(".silence")).to_be_hidden()


def test_a_trial_stays_blind_until_it_stops_early(page, tmp_path):  # noqa: F811
    keys = ["trial.b=strategy=naive", "trial.alpha=0.6", "episodes=30", "record=false"]
    with console(tmp_path, *KEYS, *keys) as sim:
        user = Operator(page, sim, "Evaluate")
        while (turn := sim.state()["evaluate"]["next"]) is not None:
            user.key("Enter", "Start")
            state = sim.until(lambda state: state["blind"] and state["phase"] == "running")
            assert not state["ticks"] and state["settings"] is None and state["evaluate"]["verdict"] is None
            expect(page.get_by_label("Strategy")).to_have_count(0)  # Until then, it lists every strategy.
            assert "naive" not in json.dumps(state) + page.content()
            assert "over" in sim.send("configure", 409, horizon=4)
            if (turn["pair"], turn["second"]) == (1, False):
                assert "not over" in sim.send("report", 409, run="out/trial-1")
            sim.send("report", 404, run="out/trial-1/a")
            # Only the test looks at the card, so that it can let B win.
            shuffle = json.loads((tmp_path / "runs/out/trial-1/trial.json").read_text())["shuffle"]
            is_b = (random.Random(f"{shuffle} {turn['pair']}").random() < 0.5) ^ turn["second"]
            user.key(*(("s", "Success") if is_b else ("f", "Failure")))
            sim.until("idle")
            user.sees("Holding")
        user.reads("B is better")
        user.reads("strategy=naive")
        assert (pairs := sim.state()["evaluate"]["verdict"]["pairs"]) < 10
        assert len(sim.subscriber_saw()) == 2 * pairs
        assert sim.send("evaluate", 409) == "The evaluation is over."
