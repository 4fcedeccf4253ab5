import subprocess
import sys
from pathlib import Path

import pytest

from policyloop.robot.cli.main import main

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


def test_evaluate_writes_a_run_beside_a_projects_own_modules(tmp_path):
    for name in ("robot.py", "sim/__init__.py", "configs/mine.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "evaluate.py").write_text((EXAMPLES / "evaluate.py").read_text().replace("=10", "=1"))
    printed = subprocess.check_output([sys.executable, "evaluate.py"], cwd=tmp_path, text=True, timeout=300)
    assert printed == "1 of 1 episodes succeeded.\n"
    run = str(tmp_path / "runs/pick_place")
    assert main(["report", run]) == main(["compare", run, run]) == 0
