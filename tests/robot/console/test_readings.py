"""Sensors, rewards, extra values and changing instructions, on a robot with a velocity base."""

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from policyloop import Dataset
from tests.browser import chromium, page  # noqa: F401
from tests.commands import results
from tests.consoles import ROVER, console, measured
from tests.robot.console.test_page import HOSTILE, Operator

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with console(tmp_path_factory.mktemp("rover"), *ROVER) as client:
        yield client


@pytest.fixture
def rover(shared):
    yield shared
    shared.settle()


def test_only_position_joints_are_jogged(rover):
    assert [joint["jogs"] for joint in rover.state()["joints"]] == [False, True, True]
    assert "takes joint_velocity" in rover.send("jog", 409, joint="base", by=0.1)
    rover.send("jog", joint="a", by=0.1)
    assert measured(rover.until("idle")) == pytest.approx([0, 0.1, 0])
    rover.send("preview")
    rover.send("commit", number=rover.until("idle")["debug"]["preview"]["number"])
    base, *arm = measured(rover.until("idle"))
    assert base > 0 and arm == pytest.approx([0.1, 0])


def test_depth_is_a_picture_beside_the_camera_of_its_name(rover):
    jpeg = rover.request("GET", "/api/cameras/eye_depth")[1]
    none, near, far = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)[24, [2, 11, 62]].tolist()
    assert max(none) < 20 and np.argmax(near) == 2 and np.argmax(far) == 0


def test_an_instruction_changes_within_one_episode(rover):
    assert "No episode" in rover.send("instruct", 409, instruction="early")
    rover.send("collect")
    rover.play_on(10)
    assert rover.send("instruct", instruction="lift")["phase"] == "running"
    state = rover.until(lambda state: state["episode"]["texts"] == {"<i>subtask": "heard lift"})
    tick = state["ticks"][-1]
    assert (tick["reward"], tick["sensors"]["pad"]) == (0.25, {"min": 0, "mean": 7.5, "max": 15})
    assert state["settings"]["instruction"] == "reach"
    rover.send("end")
    rover.until("review")
    rover.send("keep", success=True)
    (episode,) = results(rover.folder / "runs/out/collect-1")["episodes"]
    ((changed_at, text),) = episode["instruction_changes"]
    assert text == "lift" and episode["terminated"] and not episode["truncated"]

    def is_stored(_):
        return len(Dataset(rover.folder / "runs/out/collect-1")) == 1

    rover.until(is_stored)
    tasks = Dataset(rover.folder / "runs/out/collect-1").columns(0)["task_index"]
    assert (np.flatnonzero(np.diff(tasks)) + 1).tolist() == [changed_at]


def test_an_instruction_waits_for_its_episode_and_spares_an_evaluation(rover):
    rover.send("run")
    rover.send("instruct", instruction="at once")
    rover.until(lambda state: state["episode"]["texts"] == {"<i>subtask": "heard at once"})
    rover.settle()
    rover.send("evaluate")
    assert "cannot change" in rover.send("instruct", 409, instruction="easier")


def test_the_page_shows_readings_and_changes_the_task(page, rover, tmp_path):  # noqa: F811
    user = Operator(page, rover, "Debug")
    expect(page.get_by_alt_text("Camera eye_depth").first).to_have_js_property("naturalWidth", 64)
    user.reads("eye_depth, red 0.6 to blue 1.5 m")
    user.button("Run").click()
    rover.play_on()
    page.get_by_label("Task of this episode").first.fill(HOSTILE)
    user.press("Enter")
    user.reads(f"<i>subtask: heard {HOSTILE}")
    user.sees("Running")
    user.press("Space")
    user.sees("Paused")
    for title in ("wrist/force, N", "pad", "Reward", "progress, from the policy"):
        card = page.locator(".card", has=page.get_by_role("heading", name=title, exact=True))
        expect(card.locator(".js-line").first).to_be_attached()
    page.screenshot(path=tmp_path / "console.png", full_page=True)
