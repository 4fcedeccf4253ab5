"""The whole of `study horizon` at a tiny size. It is here because it is slow."""

import json

import torch

from policyloop.policies.flow import checkpoint
from policyloop.policies.shipped import SHIPPED
from tests.commands import policyloop


def test_it_trains_a_policy_for_each_context_on_the_kept_encoder_and_only_once(tmp_path):
    training = "training={experts:[pausing],contexts:[1,3],demonstrations:3,steps:5,threads:1}"
    keys = ["task=push", "horizons=[4,32]", "episodes=1", "max_ticks=8", f"out={tmp_path}"]
    policyloop("study", "horizon", training, *keys)
    cells = json.loads((tmp_path / "horizon.json").read_text())["cells"]
    assert [(cell["context"], cell["horizon"]) for cell in cells] == [(1, 4), (1, 32), (3, 4), (3, 32)]
    assert "push.Push" in (tmp_path / "pausing/demos/config.yaml").read_text()

    folder = tmp_path / "pausing/context_3/policy"
    trained, shipped = checkpoint.load(folder), checkpoint.load(SHIPPED / "push")
    assert trained.spec.history == (-2, -1, 0)
    torch.testing.assert_close(trained.encoder.state_dict(), shipped.encoder.state_dict(), rtol=0, atol=0)
    assert trained.changes.spread.median() < 0.5  # They were fitted: frames a tick apart differ little.

    written_ns = (folder / checkpoint.WEIGHTS).stat().st_mtime_ns
    policyloop("study", "--config", str(tmp_path / "config.yaml"), "resume=true")
    assert (folder / checkpoint.WEIGHTS).stat().st_mtime_ns == written_ns
    assert json.loads((tmp_path / "horizon.json").read_text())["cells"] == cells
