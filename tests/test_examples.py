import subprocess
import sys
from pathlib import Path

import pytest

from policyloop.robot.cli.main import main
from tests.commands import policyloop

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[1] / "examples"


def test_own_policy_moves_the_arm():
    output = subprocess.run(
        [sys.executable, EXAMPLES / "own_policy.py"], capture_output=True, text=True, check=True
    )
    assert "stalled_ticks=0" in output.stdout
    assert float(output.stdout.split()[-1]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("project", ["openpi", "groot", "starvla"])
def test_another_projects_server_moves_the_arm(project):
    printed = subprocess.check_output([sys.executable, EXAMPLES / "other_servers.py", project], timeout=300)
    assert float(printed.split()[-1]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_evaluate_writes_a_run_beside_a_projects_own_modules(tmp_path):
    for name in ("robot.py", "sim/__init__.py", "configs/mine.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "evaluate.py").write_text((EXAMPLES / "evaluate.py").read_text().replace("=10", "=1"))
    printed = subprocess.check_output([sys.executable, "evaluate.py"], cwd=tmp_path, text=True, timeout=300)
    assert printed == "1 of 1 episodes succeeded.\n"
    run = str(tmp_path / "runs/pick_place")
    assert main(["report", run]) == main(["compare", run, run]) == 0


@pytest.fixture
def project(tmp_path):
    """A lab's own project, whose modules have the names of our folders."""
    for name in ("robot.py", "sim/__init__.py", "configs/arm.py", "policies/__init__.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("OWN = True\n")
    return tmp_path


def run_in(project, source):
    own = "import configs.arm, robot as mine, sim\nassert mine.OWN and sim.OWN and configs.arm.OWN\n"
    (project / "main.py").write_text(source + own)
    return subprocess.check_output([sys.executable, "main.py"], cwd=project, text=True, timeout=600)


def code_lines(example):
    return [line for line in (EXAMPLES / example).read_text().splitlines()[1:] if line.strip()]


def test_a_callers_short_loop_sends_the_commands_of_run_episode(project):
    assert len(code_lines("own_loop.py")) < 20
    logged = "act, sent = SimBackend.act, []\nSimBackend.act = lambda *a: (sent.append(list(a[1])), act(*a))"
    source = (
        (EXAMPLES / "own_loop.py").read_text().replace("policy, monitor =", f"{logged}\npolicy, monitor =")
    )
    check = """
own, sent = sent, []
with SimBackend(PickPlace()) as backend:
    pl.run_episode(backend, policy, monitor=monitor, latency_ms=100, seed=0)
print(len(own) > 50, own == sent)
"""
    assert run_in(project, source + check).split() == ["Success:", "True", "True", "True"]


def test_five_lines_evaluate_into_a_folder_that_report_and_compare_accept(project):
    assert len(code_lines("evaluate.py")) <= 5
    assert run_in(project, (EXAMPLES / "evaluate.py").read_text()).startswith("10 of 10")
    policyloop("report", "runs/pick_place", cwd=project)
    policyloop("eval", "policy=expert", "episodes=10", "record=false", "out=runs/expert", cwd=project)
    assert "10 pairs" in policyloop("compare", "runs/pick_place", "runs/expert", cwd=project).stdout
    assert list((project / "runs/pick_place").rglob("index.html"))
