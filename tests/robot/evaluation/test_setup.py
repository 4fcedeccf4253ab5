"""A run says what its numbers were measured with."""

import platform

import numpy as np
import pytest

from policyloop.robot.cli.main import main
from policyloop.robot.evaluation.folder import read_config
from tests.commands import results
from tests.toys import toy_keys


@pytest.mark.parametrize("clock", ["virtual", "wall"])
def test_it_stores_versions_the_clock_and_the_choices_that_were_made_for_it(tmp_path, clock, capsys):
    keys = [f"clock={clock}", "latency_ms=50", "episodes=1", "record=false", f"out={tmp_path}/run"]
    assert main(["eval", *toy_keys(tmp_path), *keys]) == 0
    setup = results(tmp_path / "run")["setup"]
    assert (setup["clock"], setup["strategy"], setup["policy"]) == (clock, "async", "homing")
    assert (setup["versions"]["python"], setup["versions"]["numpy"]) == (
        platform.python_version(),
        np.__version__,
    )
    stored = read_config(tmp_path / "run")
    assert (stored["latency_ms"], stored["safety.stale_after_ms"]) == (50, 250)
    assert "transfer" in capsys.readouterr().out
