"""What the console's page shows, held against its state and its folders."""

import pytest
from playwright.sync_api import expect

from policyloop import Dataset
from tests.browser import chromium, page  # noqa: F401
from tests.commands import results
from tests.consoles import console
from tests.robot.console.test_page import KEYS, Operator
from tests.runs import ended, write_run
from tests.twins import wait_until


@pytest.fixture
def browser(page):  # noqa: F811
    return page


def plotted(browser, title):
    """The visible plot's values by series, or None."""
    plot = browser.locator(".card", has=browser.get_by_role("heading", name=title)).locator(
        ".js-plotly-plot:visible"
    )
    return next(
        iter(
            plot.evaluate_all("(all) => all.map((p) => Object.fromEntries(p.data.map((s) => [s.name, s.y])))")
        ),
        None,
    )


def await_plot(browser, title, series, values):
    assert values
    wait_until(
        lambda: [y for y in (plotted(browser, title) or {}).get(series, ()) if y is not None] == values
    )


def test_debugs_plots_keys_and_notices(browser, tmp_path):
    with console(tmp_path, *KEYS, "monitor=latent") as sim:
        browser.set_viewport_size({"width": 1024, "height": 768})
        user = Operator(browser, sim, "Debug")
        names = browser.locator(".joints .name")
        assert (
            names.evaluate_all(
                "(all) => all.map((n) => n.scrollWidth <= n.clientWidth && n.clientHeight < 25)"
            )
            == [True] * 6
        )
        camera = browser.get_by_alt_text("Camera front").first
        expect(camera).to_have_js_property("naturalWidth", 96)
        before = camera.get_attribute("src")
        user.key("x", "Shove the cube")
        expect(camera).not_to_have_attribute("src", before)

        seen = []
        for number, ending in enumerate(("Drop", "Commit", "Drop"), 1):
            user.button("Preview").click()
            preview = sim.until(lambda state: state["debug"]["preview"])["debug"]["preview"]
            expect(user.button("Commit")).to_be_enabled()
            wait_until(lambda: plotted(browser, "Previewed chunk"))
            seen.append(pan := [row[0] - preview["commands"][0][0] for row in preview["commands"]])
            assert preview["number"] == number
            assert plotted(browser, "Previewed chunk")["shoulder_pan"] == pytest.approx(pan)
            user.button(ending).click()
            sim.until(lambda state: state["phase"] == "idle" and not state["debug"]["preview"])
            expect(user.button("Drop")).to_be_disabled()
        assert seen[1] != seen[2]

        user.button("Run").click()
        sim.play_on(20)
        user.button("Pause").click()
        sim.until("paused")
        ticks = sim.state()["ticks"]
        for title, series, values in (
            ("Measured joints", "elbow_flex", [tick["state"][2] for tick in ticks]),
            ("Latency", "age", [tick["age_ms"] for tick in ticks]),
            ("Latency", "reply", [tick["reply_ms"] for tick in ticks]),
            ("Monitor", "score", [tick["score"] for tick in ticks]),
            ("Monitor", "threshold", [tick["threshold"] for tick in ticks]),
        ):
            await_plot(browser, title, series, [value for value in values if value is not None])
        plot, colour = (
            browser.locator(".js-plotly-plot:visible").first,
            "(plot) => plot.layout.xaxis.gridcolor",
        )
        light = plot.evaluate(colour)
        browser.emulate_media(color_scheme="dark")
        wait_until(lambda: plot.evaluate(colour) != light)

        browser.get_by_label("Strategy").select_option("rtc")
        expect(browser.get_by_role("status")).to_contain_text("strategy=rtc is not possible")
        assert "409" in browser.problems.pop()
        sim.send("resume")
        sim.play_on()
        sim.send("score", outcome="failure")
        expect(browser.get_by_role("status").last).to_contain_text("ended: failure")


def collect(sim, decision):
    sim.send("collect")
    sim.play_on()
    sim.send("end")
    sim.until("review")
    sim.send(decision, **{"success": True} if decision == "keep" else {})


def test_a_collection_counts_every_folder_and_resumes_with_what_was_typed(browser, tmp_path):
    out = tmp_path / "runs/out"
    with console(tmp_path, *KEYS) as sim:
        sim.send("run")
        sim.play_on()
        sim.send("pause")
        sim.until("paused")
        browser.goto(sim.link)
        browser.get_by_role("link", name="Collect").click()
        expect(browser.get_by_text("An episode is paused in Debug.").locator("visible=true")).to_be_visible()
        browser.get_by_role("button", name="End it").click()
        start = browser.get_by_role("button", name="Start by policy")
        expect(start).to_be_enabled()
        box = start.bounding_box()
        browser.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + 5)
        for clicks in (1, 2):  # The second lands on End episode.
            browser.mouse.down(click_count=clicks)
            browser.mouse.up(click_count=clicks)
            expect(browser.get_by_role("button", name="End episode")).to_be_visible()
        assert sim.play_on(30)["phase"] == "running"
        sim.settle()
        collect(sim, "keep")
        sim.send("configure", strategy="sync", instruction="first ${words}")
        collect(sim, "keep")
        sim.send("configure", instruction="second words")
        collect(sim, "keep")
        tiles = browser.locator(".tiles.two .value")
        expect(tiles).to_have_text(["3", "1"])
        sim.interrupt()
    browser.goto("about:blank")
    for count, keys in enumerate(
        (KEYS, ["--config", f"{out}/collect-2/config.yaml", f"out={out}/collect-2"]), 3
    ):
        with console(tmp_path, *keys, "resume=true") as sim:
            state = sim.state()
            assert (state["notice"], state["collect"]["count"], state["collect"]["discarded"]) == (
                "",
                count,
                1,
            )
            collect(sim, "keep")
            sim.interrupt()
        assert len(Dataset(out / "collect-2")) == count
    assert sorted(path.parent.name for path in out.rglob("results.json")) == [
        "collect-1",
        "collect-2",
        "debug-1",
    ]
    said = [episode["instruction"] for episode in results(out / "collect-2")["episodes"]]
    assert said[:3] == ["first ${words}", "second words", "second words"]


def test_a_trial_takes_a_typed_instruction_and_carries_on_from_its_own_configuration(browser, tmp_path):
    trial = tmp_path / "runs/out/trial-1"
    ways = [*KEYS, "trial.b=strategy=naive", "episodes=2", "record=false"]
    for turns, keys in enumerate(
        (ways, [*ways, "resume=true"], ["--config", f"{trial}/config.yaml", f"out={trial}", "resume=true"])
    ):
        with console(tmp_path, *keys) as sim:
            if not turns:
                sim.send("configure", instruction="Wave")
            browser.goto(sim.link)
            browser.get_by_role("link", name="Evaluate").click()
            expect(browser.locator("p.instruction:visible")).to_have_text("Wave")
            assert len(sim.state()["evaluate"]["turns"]) == turns
            browser.goto("about:blank")
            sim.send("evaluate")
            wait_until(lambda: sim.state()["blind"])
            while len(sim.until("running")["evaluate"]["turns"]) == turns:
                sim.send("score", outcome="success")
                if len(sim.until("idle")["evaluate"]["turns"]) > turns:
                    break
            sim.interrupt()
    said = [episode["instruction"] for side in "ab" for episode in results(trial / side)["episodes"]]
    assert said == ["Wave"] * 3 and len(list(tmp_path.rglob("trial.json"))) == 1


def test_results_count_as_the_report_does_and_survive_a_reload(browser, tmp_path):
    write_run(
        tmp_path / "runs/aided & co",
        [ended(seed, ticks=9, intervention_ticks=4, policy_calls=1) for seed in range(4)],
    )
    with console(tmp_path, *KEYS) as sim:
        user = Operator(browser, sim, "Results")
        expect(browser.locator("tbody tr:visible")).to_contain_text("0 of 4")
        user.button("aided & co").click()
        report = browser.frame_locator("iframe")
        expect(report.locator(".tile").first).to_contain_text("0 of 4")
        report.get_by_role("link", name="Episodes").first.click()
        expect(report.locator("tbody tr")).to_have_count(4)
        browser.reload()
        expect(report.locator("tbody tr")).to_have_count(4)
