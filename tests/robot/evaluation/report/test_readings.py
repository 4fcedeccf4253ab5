"""Sensors, rewards, extra values and changing instructions, from a real recording to the page."""

import csv
from dataclasses import replace

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from policyloop import evaluate
from policyloop.policies.python import FunctionPolicy
from policyloop.robot.backend import SEED_IGNORED
from policyloop.robot.evaluation.report import write_report
from tests.consoles import SensingRover, narrate
from tests.robot.evaluation.report.test_page import NASTY, SETTLED
from tests.runs import FILMED, ended, write_run

pytestmark = pytest.mark.slow


class ToldRover(SensingRover):
    """Its instruction changes on the way. Even seeds are terminated, and odd ones truncated."""

    details = SEED_IGNORED

    def reset(self, seed):
        super().reset(seed)
        self._seed, self._ticks = seed, 0

    def act(self, action):
        super().act(action)
        self._ticks += 1

    def observe(self):
        ending = {"truncated" if self._seed % 2 else "terminated": self._ticks >= 40}
        return replace(super().observe(), instruction=NASTY if self._ticks >= 20 else "reach", **ending)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    runs = [tmp_path_factory.mktemp("runs") / name for name in "ab"]
    for run in runs:
        evaluate(ToldRover(), FunctionPolicy(narrate, "narrate", [0], ""), episodes=2, record=True, out=run)
    return write_report(runs)


def test_the_table_tells_termination_from_truncation(written):
    with (written.parent / "episodes.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["reward"], row["ending"]) for row in csv.DictReader(file)]
    assert rows == [("10.0", "terminated"), ("10.0", "truncated")] * 2


def test_a_backend_without_rewards_gets_no_plot_of_them(written, tmp_path):
    plain = write_report([write_run(tmp_path / "run", [ended(0, ticks=6)], FILMED)])
    assert "Reward" in (written.parent / "traces/0-0.js").read_text()
    assert "Reward" not in (plain.parent / "traces/0-0.js").read_text()


def test_an_episode_shows_its_readings(page, written, tmp_path):
    page.goto(f"{written.as_uri()}#view=episode&run=0&row=1")
    for text in ("truncated", "reward 10", "eye_depth, red 0.6 to blue 1.5 m", "wrist/force", "progress"):
        expect(page.get_by_text(text, exact=True)).to_be_visible()
    page.get_by_text("new instruction").click()
    expect(page.locator(".clock")).to_contain_text("tick 20")
    expect(page.locator(".now")).to_contain_text(NASTY)
    expect(page.locator(".timeline .bartext", has_text=f"heard {NASTY}")).to_have_count(1)
    page.wait_for_function(SETTLED)
    shot = cv2.imdecode(np.frombuffer(page.locator("video").last.screenshot(), np.uint8), cv2.IMREAD_COLOR)
    none, near, far = shot[-20, (np.array([0.05, 0.17, 0.95]) * shot.shape[1]).astype(int)].tolist()
    assert max(none) < 20 and np.argmax(near) == 2 and np.argmax(far) == 0
    page.screenshot(path=tmp_path / "report.png", full_page=True)
    page.goto(f"{written.as_uri()}#view=pair&a=0&b=1&seed=0")
    expect(page.locator(".signal", has_text="wrist/force").locator(".js-line")).to_have_count(6)


def test_an_ignored_seed_voids_the_verdict(page, written):
    page.goto(written.as_uri())
    expect(page.get_by_text("The environment ignores its seed", exact=True)).to_be_visible()
    page.goto(f"{written.as_uri()}#view=compare&a=0&b=1")
    expect(page.get_by_text("paired comparisons are void")).to_be_visible()
