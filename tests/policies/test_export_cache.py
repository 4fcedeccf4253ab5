import subprocess
import sys

import numpy as np
import pytest

from policyloop import Frame, Request
from policyloop.policies.flow.policy import FlowPolicy

pytestmark = pytest.mark.slow


def chunk(**options):
    policy, state = FlowPolicy(**{"task": "push", **options}), np.full(6, 0.1, np.float32)
    images = {each.name: np.full((each.height, each.width, 3), 99, np.uint8) for each in policy.spec.cameras}
    return policy.plan(
        Request(tick=0, state=state, history=(Frame(0, state, images),) * len(policy.spec.history))
    )


def test_a_cached_export_gives_the_same_chunk_without_torch_and_only_for_the_same_model(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    fresh, (entry,) = chunk(), tmp_path.glob("policyloop/exports/*")
    again = f"import sys; from {__name__} import chunk; print(chunk().tolist(), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", again], text=True) == f"{fresh.tolist()} False\n"
    for other in ({"steps": 1}, {"task": "pick_place"}):
        assert not np.allclose(chunk(**other), fresh)
        np.testing.assert_allclose(chunk(**other), chunk(**other, engine="torch"), atol=1e-4)

    whole = entry.read_bytes()
    entry.write_bytes(whole[:-50_000] + bytes(10_000) + whole[-40_000:])
    assert np.array_equal(chunk(), fresh) and entry.read_bytes() == whole


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    np.testing.assert_allclose(chunk(), chunk(engine="torch"), atol=1e-4)
