"""The commands on real Windows Python, under Wine. `make wine` installs it, and runs these."""

import os
import re
import signal
import subprocess
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from policyloop import Dataset
from tests.commands import actions_by_seed, results, wait_for_episodes
from tests.consoles import Client
from tests.twins import running_twin

pytestmark = pytest.mark.skipif("POLICYLOOP_WINE" not in os.environ, reason="`make wine` runs these.")
PYTHON = Path(__file__).parents[1] / ".venv-windows"
ENVIRONMENT = {
    key: os.environ[key] for key in ("PATH", "HOME", "DISPLAY", "XAUTHORITY") if key in os.environ
} | {
    "WINEPREFIX": str(PYTHON / "wine"),
    "WINEDEBUG": "-all",
    # NumPy needs Microsoft's own runtime, and nothing needs Mono or Gecko, which Wine would download.
    # A crash must not wait in its debugger.
    "WINEDLLOVERRIDES": "ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b;mscoree,mshtml,winedbg.exe=",
    "LANG": "C.UTF-8",
    "KMP_AFFINITY": "disabled",  # For PyTorch's OpenMP, since Wine 8 knows no NUMA nodes.
}
PATIENT = ["link.connect_timeout_s=120", "link.request_timeout_s=120", "safety.stale_after_ms=60000"]


@pytest.fixture(scope="module", autouse=True)
def wine():
    subprocess.run(["wine", "winecfg", "/v", "win10"], env=ENVIRONMENT, check=True)
    yield
    subprocess.run(["wineserver", "--kill"], env=ENVIRONMENT)  # That of this prefix alone.


@contextmanager
def started(folder, *arguments):
    command = ["wine", PYTHON / "python.exe", "-m", "policyloop", *arguments]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, encoding="cp1252", **streams) as child:
        try:
            yield child
        finally:
            child.kill()


def policyloop(folder, *arguments, status=0):
    with started(folder, *arguments) as child:
        said = child.communicate(timeout=900)[0]
    assert child.returncode == status and "Traceback" not in said, said
    return said


def test_a_recorded_evaluation_against_a_served_policy_survives_a_kill(tmp_path):
    with started(tmp_path, "serve", "bind=127.0.0.1:*") as server:
        line = next((line for line in server.stdout if "policy.address=" in line), "")
        keys = [
            "policy=remote",
            re.search(r"policy\.address=\S+", line)[0],
            *PATIENT,
            "episodes=4",
            "seed=100000",
        ]
        with started(tmp_path, "eval", *keys, r"out=my runs\killed") as run:
            wait_for_episodes(killed := tmp_path / "my runs/killed", 1, run)
        assert len(results(killed)["episodes"]) < 4
        policyloop(tmp_path, "eval", *keys, r"out=my runs\killed", "resume=true")
        policyloop(tmp_path, "eval", *keys, "out=whole")
    assert actions_by_seed(killed) == actions_by_seed(tmp_path / "whole")
    assert results(killed)["setup"]["versions"]["platform"].startswith("Windows")
    print(f"On Windows, {results(killed)['summary']['successes']} of 4 episodes succeeded.")
    assert results(killed)["summary"]["successes"] >= 3
    assert "Undecided after 4 pairs" in policyloop(tmp_path, "compare", r"my runs\killed", "whole")
    policyloop(tmp_path, "dataset", "check", r"my runs\killed")
    policyloop(tmp_path, "report", "my runs", "whole")
    assert len(list(tmp_path.glob("my runs/report/videos/*.mp4"))) == 16


def test_help_demo_collect_and_train(tmp_path):
    assert "backend.port" in policyloop(tmp_path, "run", "backend=so101", "--help")
    assert "WSL" in policyloop(tmp_path, "twin", "port=twin", status=2)
    assert "only on Linux" in policyloop(
        tmp_path, "run", "pedal=usb", "pedal.path=a", "policy=expert", status=2
    )
    assert "cannot open index 7" in policyloop(tmp_path, "cameras", "backend.cameras.front=7", status=2)
    policyloop(tmp_path, "demo", "episodes=1", "max_ticks=20", *PATIENT)
    policyloop(tmp_path, "collect", "episodes=3", *PATIENT, "out=demos")
    steps = [f"steps.{stage}=2" for stage in ("encoder", "flow", "monitor")]
    policyloop(tmp_path, "train", "dataset=demos", *steps, "false_alarm_rate=0.5", "out=model")
    policyloop(tmp_path, "eval", "policy.path=model", "episodes=2", "max_ticks=5", "workers=2", *PATIENT)


def test_an_arm_on_a_com_port(tmp_path):
    with running_twin() as twin:
        (port := PYTHON / "wine/dosdevices/com60").unlink(missing_ok=True)
        port.symlink_to(twin.port)
        keys = ["backend=so101", "backend.port=COM60", f"backend.calibration={twin.calibration}", *PATIENT]
        keys.append("backend.reply_timeout_ms=100")
        assert "The check passed" in policyloop(tmp_path, "check", *keys)
        wave = Path(__file__).parents[1] / "examples/function_policy.py"
        keys += ["policy=python", f"policy.target=Z:{wave}:wave", "confirm=false", "safety.outage_after_s=60"]
        policyloop(
            tmp_path, "run", *keys, "episodes=1", "max_ticks=30", f"stop_file={tmp_path}/STOP", "out=run"
        )
        assert len(Dataset(tmp_path / "run").columns(0)["action"]) == 30
        assert len({event.value for event in twin.log if event.register == "goal_position"}) > 10


def test_the_console(tmp_path):
    with started(
        tmp_path, "console", "policy=expert", "console.heartbeat_s=60", *PATIENT, "out=runs/out"
    ) as child:
        console = Client(child, tmp_path)
        console.send("collect")
        console.until("review")
        console.send("keep")
        url = console.send("report", run="out/collect-1")["url"]
        with urllib.request.urlopen(f"http://{console.host}{url}") as page:
            assert b"policyloop report" in page.read()
        child.send_signal(signal.SIGINT)
        assert child.wait(120) == 130
    assert len(Dataset(tmp_path / "runs/out/collect-1")) == 1
