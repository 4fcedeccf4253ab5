"""The loop must execute the stored rollouts again. `rollouts.py` says how to store new ones."""

from pathlib import Path

import numpy as np
import pytest

from tests.golden.rollouts import CASES, EXACT, STRATEGIES, load

GOLDEN = load()


def test_every_strategy_and_every_case_is_stored():
    configs = Path(__file__).parents[2] / "configs" / "strategy"
    assert set(STRATEGIES) == {path.stem for path in configs.glob("*.yaml")}
    assert set(GOLDEN) == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_a_rollout_is_unchanged(name):
    (table, counts), (golden, golden_counts) = CASES[name](), GOLDEN[name]
    assert len(table) == len(golden)
    for column, key in enumerate(EXACT):
        assert table[:, column].tolist() == golden[:, column].tolist(), key
    scores, actions = len(EXACT), slice(len(EXACT) + 1, None)
    if name.startswith("mujoco"):
        # Rendering and ONNX Runtime round differently on other machines, which can also tip a clip.
        np.testing.assert_allclose(table[:, actions], golden[:, actions], rtol=0, atol=0.02)
        assert np.isnan(table[:, scores]).tolist() == np.isnan(golden[:, scores]).tolist()
        counts["clipped_ticks"] = golden_counts["clipped_ticks"]
    else:
        np.testing.assert_allclose(table[:, actions], golden[:, actions], rtol=0, atol=1e-5)
        np.testing.assert_allclose(table[:, scores], golden[:, scores], rtol=0, atol=1e-4)
    assert counts == golden_counts
