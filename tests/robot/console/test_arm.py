"""The HTTP API on a physical arm: what may move it, and what makes it hold."""

import json
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from policyloop import Dataset
from policyloop.robot.console.commands import COMMANDS
from tests import consoles
from tests.commands import policyloop, results
from tests.consoles import arm_keys, console, measured
from tests.toys import is_running, wait_until


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    notes = tmp_path_factory.mktemp("arm")
    strategy = f"strategy={{_target_:'{consoles.__file__}:SlowToBuild',notes:'{notes}'}}"
    with console(notes, *arm_keys(notes), strategy, "confirm=false", "motion.approach_speed=1") as client:
        yield client


@pytest.fixture
def arm(shared):
    yield shared
    shared.settle()


def events(arm):
    return [json.loads(line) for line in (arm.folder / "log").read_text().split("\n")[:-1]]


def assert_holds(arm):
    """Nothing new is sent, over several ticks."""
    before = events(arm)
    for _ in range(4):
        arm.state(client=None)
    # A job that was withdrawn has engaged the arm, and the next command may not have followed yet.
    last = [event for event in before if event != "engaged"][-1]
    assert [event for event in events(arm)[len(before) :] if event != last] == []


@contextmanager
def frozen(arm):
    """The loop's process stands still for longer than `safety.outage_after_s`. Its web server does not."""
    arm.child.send_signal(signal.SIGSTOP)
    try:
        yield
        time.sleep(1.5)
    finally:
        arm.child.send_signal(signal.SIGCONT)


@contextmanager
def slow_change(arm, **settings):
    (slow := arm.folder / "slow").touch()
    (building := arm.folder / "building").unlink(missing_ok=True)
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(arm.send, "configure", **settings)
        try:
            wait_until(building.exists)
            yield
        finally:
            slow.unlink()
        sent.result()


def server_of(arm):
    children = Path(f"/proc/{arm.child.pid}/task/{arm.child.pid}/children").read_text().split()
    return next(
        int(pid) for pid in children if b"console.server" in Path(f"/proc/{pid}/cmdline").read_bytes()
    )


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": "Bearer é"}, 401),
        ({"Origin": "http://example.com"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Host": "example.com", "Origin": "http://example.com"}, 403),
        ({"Host": "127.0.0.1.example.com"}, 403),
    ],
)
def test_a_stranger_moves_nothing_and_sees_nothing(arm, headers, status):
    before = events(arm).count("engaged")
    for request in ("POST run", "POST home", "POST stop", "GET state", "GET runs", "GET cameras/eye"):
        method, name = request.split()
        assert arm.request(method, f"/api/{name}", **headers)[0].status == status
    assert arm.state()["phase"] == "idle" and events(arm).count("engaged") == before


def test_the_socket_checks_token_and_origin(arm):
    for token, origin in ((arm.token, "http://example.com"), ("wrong", None)):
        with (
            pytest.raises(InvalidStatus),
            connect(f"ws://{arm.host}/api/live?token={token}", origin=origin, proxy=None),
        ):
            pass
    assert "script-src 'self';" in arm.request("GET", "/")[0].headers["Content-Security-Policy"]


def test_pictures_are_read_only_for_a_viewer(arm):
    (looked := arm.folder / "looked").unlink(missing_ok=True)
    assert_holds(arm)
    assert not looked.exists()
    assert arm.request("GET", "/api/cameras/eye")[1].startswith(b"\xff\xd8") and looked.exists()


def test_bad_commands_are_refused_and_change_nothing(arm):
    before = arm.state()["settings"]
    assert arm.request("POST", "/api/run", **{"X-Client": None})[0].status == 400
    for body in (b"{", b"[]", b"\xff", b'{"horizon": 1e3}', b'{"horizon": 99999999999999999999999}'):
        assert arm.request("POST", "/api/configure", body)[0].status == 400
    arm.send("configure", 400, strategy="{_target_:os.getcwd}")
    arm.send("configure", 400, **{"policy.path": "elsewhere"})
    assert "Did you mean 'sync'" in arm.send("configure", 409, strategy="synk")
    assert "1 to 16" in arm.send("configure", 409, horizon=17, instruction="half a change")
    assert "Valid choices: a, b" in arm.send("jog", 409, joint="c", by=0.1)
    assert "at most" in arm.send("jog", 409, joint="a", by=50)
    for name in ("shove", "keep", "discard", "clear", "resume", "takeover"):
        arm.send(name, 409)
    arm.send("collect", 409, by="teleop")
    arm.send("fly", 404)
    assert arm.state()["settings"] == before and arm.state()["phase"] == "idle"


def test_a_commit_plays_what_was_shown_unless_the_arm_has_moved(arm):
    def preview():
        arm.send("preview")
        return arm.until("idle")["debug"]["preview"]

    shown = preview()
    assert_holds(arm)
    (arm.folder / "pushed").touch()
    arm.until(lambda state: state["debug"]["preview"]["stale"])
    assert "has moved" in arm.send("commit", 409, number=shown["number"])
    (arm.folder / "pushed").unlink()
    arm.send("jog", joint="b", by=0.01)
    arm.until("idle")
    assert "has moved" in arm.send("commit", 409, number=shown["number"])

    shown, start = preview(), len(events(arm))
    arm.send("commit", 409, number=shown["number"] - 1)
    arm.send("commit", number=shown["number"])
    state = arm.until("idle")
    assert measured(state) == pytest.approx(shown["commands"][shown["plays"]], abs=1e-3)
    assert len({str(event) for event in events(arm)[start:]} - {"engaged"}) <= 1 + shown["plays"]
    assert len(arm.subscriber_saw()[-1]) == shown["plays"] and not state["notice"]
    arm.send("commit", 409, number=shown["number"])


@pytest.mark.parametrize("motion", ["run", "jog", "reset", "collect"])
def test_stop_latches_in_any_motion(arm, motion):
    arm.send(motion, **({"joint": "b", "by": -1} if motion == "jog" else {}))
    arm.send("stop")
    arm.until("stopped")
    assert_holds(arm)
    for name in ("run", "home", "preview", "evaluate"):
        assert "holds until" in arm.send(name, 409)
    assert (arm.folder / "STOP").exists()
    before = measured(arm.state())
    assert arm.send("clear")["fault"] is None and not (arm.folder / "STOP").exists()
    assert_holds(arm)
    assert measured(arm.state()) == before


def test_a_policy_fault_is_shown_and_can_be_cleared(arm):
    arm.send("configure", instruction="fail")
    arm.send("run")
    assert "told to fail" in arm.until("fault")["fault"]["cause"]
    assert_holds(arm)
    arm.send("clear")
    arm.send("configure", instruction="sway")
    arm.send("run")
    arm.play_on()


def test_after_an_outage_the_arm_waits_and_the_state_says_why(arm):
    arm.send("configure", instruction=str(hang := arm.folder / "hang"))
    arm.send("run")
    arm.until(
        lambda state: state["ticks"] and not state["ticks"][-1]["stalled"] and state["phase"] == "running"
    )
    arm.play_on()
    hang.touch()
    arm.play_on(70)
    hang.unlink()
    assert "after an outage" in arm.until("paused")["notice"]
    assert_holds(arm)
    assert not arm.send("resume")["notice"]


def test_a_slow_change_of_settings_is_no_freeze_and_the_arm_stays_watched(arm):
    arm.send("configure", instruction="sway", horizon="auto")
    arm.send("stop")  # Watching must go on after a stop too.
    arm.until("stopped")
    arm.send("clear")
    for is_running_episode in (False, True):
        with slow_change(arm, horizon=4 + is_running_episode):
            start = len(events(arm))
            wait_until(lambda start=start: len(events(arm)) > start + 45)
        if not is_running_episode:
            arm.send("run")
        state = arm.play_on(10)
        assert (state["phase"], state["notice"]) == ("running", "")
    assert state["settings"]["horizon"] == 5


def test_a_freeze_during_a_change_of_settings_does_not_restart_the_arm(arm):
    arm.send("configure", instruction="sway", horizon="auto")
    arm.send("run")
    arm.play_on()
    with slow_change(arm, horizon=6), frozen(arm):
        pass
    assert_holds(arm)
    state = arm.state()
    assert state["phase"] == "paused" and "frozen" in state["notice"]
    arm.send("resume")
    assert arm.play_on()["settings"]["horizon"] == 6


@pytest.mark.parametrize(("before", "during", "phase"), [(None, "run", "idle"), ("run", "resume", "paused")])
def test_a_command_that_was_sent_during_a_freeze_is_no_go_ahead(arm, before, during, phase):
    arm.send("configure", instruction="sway", horizon="auto")
    arm.send("home")
    arm.until("idle")
    if before:
        arm.send(before)
        arm.play_on()
    with ThreadPoolExecutor() as pool, frozen(arm):
        sent = pool.submit(arm.request, "POST", f"/api/{during}")
    # It is refused, or else it was read before the freeze was noticed, and then withdrawn.
    assert sent.result()[0].status in (200, 409)
    phases = [phase] if sent.result()[0].status == 409 else ["idle", "paused"]
    arm.until(lambda state: state["phase"] in phases)
    assert_holds(arm)
    arm.send("run")
    arm.play_on()


def test_an_evaluation_waits_for_the_scene_and_outlasts_the_stop_file(arm):
    for ending in ("stop file", "redo", "success"):
        if ending != "success":
            arm.send("evaluate")
        arm.until("ready")
        assert_holds(arm)
        arm.send("resume")
        arm.play_on()
        if ending == "stop file":
            (arm.folder / "STOP").touch()
            arm.until("stopped")
            arm.send("clear")
        else:
            arm.send("score", outcome=ending)
    stored = results(Path(arm.until("idle")["evaluate"]["folder"]))
    assert [len(stored[key]) for key in ("faults", "redone", "episodes")] == [1, 1, 1]


def test_quality_flags_are_shown_and_no_url_leaves_the_runs_folder(arm):
    arm.send("collect")
    arm.until("ready")
    arm.send("resume")
    arm.play_on(12)
    arm.send("end")
    assert "repeated" in arm.until("review")["collect"]["review"]["flags"]  # Its camera is frozen.
    arm.send("run", 409)
    arm.send("keep", 409)
    run = Path(arm.send("keep", success=False)["collect"]["folder"])
    runs, name = arm.folder / "runs", '<b>"ラン" #1?'
    shutil.copytree(run, runs / name)
    shutil.copytree(run, arm.folder / "outside")
    (runs / "linked").symlink_to(arm.folder / "outside")
    secret = next((arm.folder / "outside").rglob("*.mp4"))
    (runs / "link.mp4").symlink_to(secret)

    url = arm.send("report", run=name)["url"]
    files = "/".join(url.split("/")[:3])
    video = next(run.rglob("*.mp4"))
    assert arm.request("GET", url)[0].status == 200
    assert arm.request("GET", f"{files}{video}")[1] == video.read_bytes()
    inside = secret.relative_to(arm.folder)
    for path in (
        f"/files/wrong{video}",
        f"{files}{secret}",
        f"{files}{runs}/link.mp4",
        f"{files}{runs}/linked/{secret.relative_to(arm.folder / 'outside')}",
        f"{files}{runs}/../{inside}",
        f"{files}{runs}/%2e%2e/{inside}",
        f"{files}{runs}%2f..%2f{inside}",
        f"{files}{run}/config.yaml",
        f"{files}/%00",
        "/static/..%2fchannel.py",
    ):
        assert arm.request("GET", path)[0].status == 404, path
    for outside in ("../outside", "linked", str(arm.folder / "outside")):
        arm.send("report", 404, run=outside)
    arm.send("report", 404, run=[name, "linked"])
    shutil.rmtree(runs / name / "dataset")
    (runs / name / "dataset").symlink_to(arm.folder / "outside/dataset")
    assert "leads out" in arm.send("report", 409, run=name)


def test_silence_or_a_lost_server_holds_the_arm(tmp_path):
    keys = [*arm_keys(tmp_path), "motion.approach_speed=0.005", "motion.on_exit=park", "record=false"]
    with console(tmp_path, *keys, heartbeat_s=1) as arm:

        def start(name):
            """On a busy machine a command may be older than the heartbeat by the time it is read."""
            count = len(events(arm))
            wait_until(lambda: arm.request("POST", f"/api/{name}")[0].status == 200)
            wait_until(lambda: len(events(arm)) > count)

        assert "Confirm" in arm.send("home", 409)
        assert events(arm) == ["opened"]
        arm.send("confirm")
        for name in ("run", "evaluate"):  # Each begins with a move that would take minutes.
            start(name)
            state = arm.until("idle", client="another")
            assert "went away" in state["notice"] and measured(state)[0] > 0.5
            assert_holds(arm)
        start("home")
        os.kill(server_of(arm), signal.SIGKILL)
        assert arm.child.wait(120) == 1 and "server ended" in arm.child.stderr.read()
        sent = [event for event in events(arm) if isinstance(event, list)]
        assert "released" not in events(arm) and sent[-1][0] > 0.5


def test_a_fault_of_the_arm_lasts_and_a_resume_shows_that_nothing_was_lost(tmp_path):
    keys = [*arm_keys(tmp_path), "confirm=false", "motion.approach_speed=1", "trial.instructions=[one,two]"]
    with console(tmp_path, *keys) as arm:
        for view in ("evaluate", "collect"):
            arm.until("idle")
            arm.send(view)
            arm.until("ready")
            arm.send("resume")
            arm.play_on()
            if view == "evaluate":
                arm.send("score", outcome="success")
        (tmp_path / "broken").touch()
        assert "overheating" in arm.until("fault")["fault"]["cause"]
        assert "cannot be cleared" in arm.send("clear", 409)
        assert_holds(arm)
        server = server_of(arm)
        arm.interrupt()
    assert not is_running(server)
    assert Dataset(tmp_path / "runs/out/collect-1").episodes[0].result["stop_reason"] == "backend_fault"

    (tmp_path / "broken").unlink()
    with console(tmp_path, *keys, "resume=true") as arm:
        state = arm.state()
        assert [turn["success"] for turn in state["evaluate"]["turns"]] == [True]
        assert state["evaluate"]["next"]["instruction"] == "two" and state["collect"]["count"] == 1


def test_a_port_in_use_is_refused(arm):
    done = policyloop("console", f"console.port={arm.host.partition(':')[2]}", status=2)
    assert "Choose another console.port" in done.stderr


def test_every_command_is_documented():
    manual = (Path(__file__).parents[3] / "docs/console.md").read_text()
    assert [name for name in COMMANDS if f"`{name}`" not in manual] == []
