import subprocess
import sys
from pathlib import Path

import pytest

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
