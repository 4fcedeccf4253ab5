import numpy as np
import pytest

from policyloop.robot.data.stats import QUANTILES, ColumnSummary, count_pixels, image_stats


def test_a_sampled_summary_has_exact_moments_and_close_quantiles():
    rng = np.random.default_rng(0)
    episodes = [rng.normal(centre, 1, (70, 2)) for centre in np.linspace(0, 10, 200)]
    summary = ColumnSummary(episodes[0][:0], sample_rows=2048)
    for episode in episodes:
        summary.add(episode)
    found, values = summary.stats(), np.concatenate(episodes)
    assert found["count"] == [len(values)]
    for name in ("min", "max", "mean", "std"):
        assert found[name] == pytest.approx(getattr(values, name)(axis=0))
    for name, share in QUANTILES.items():
        assert (values < found[name]).mean(axis=0) == pytest.approx(share, abs=0.03)


def test_rows_that_are_not_finite_are_left_out():
    found = ColumnSummary(np.array([1, np.nan, 3, np.inf])).stats()
    assert (found["mean"], found["max"], found["count"]) == ([2], [3], [2])
    assert ColumnSummary(np.array([np.nan])).stats() == {}


def test_image_stats_agree_with_numpy():
    image = np.random.default_rng(0).integers([0, 50, 90], [40, 256, 200], (61, 47, 3)).astype(np.uint8)
    found, pixels = image_stats(count_pixels(image), 1), image.reshape(-1, 3) / 255
    for name in ("min", "max", "mean", "std"):
        assert np.array(found[name]) == pytest.approx(getattr(pixels, name)(axis=0).reshape(3, 1, 1))
    for name, share in QUANTILES.items():
        assert np.ravel(found[name]) == pytest.approx(np.quantile(pixels, share, axis=0), abs=1.01 / 255)
