"""Datasets of many shapes, written by real LeRobot, survive a copy."""

import json
import os

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "WANDB_MODE": "disabled"}

import datasets
import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from lerobot.datasets.dataset_tools import merge_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from policyloop import Dataset
from policyloop.robot.data.audit import audit
from policyloop.robot.data.copying import copy_episodes

AXES = ["height", "width", "channels"]
DEPTH = {"shape": (64, 64, 1), "names": AXES, "info": {"is_depth_map": True}}
EXTRAS = {
    "observation.images.front": {"dtype": "video", "shape": (64, 64, 3), "names": AXES},
    "wrist_image": {"dtype": "image", "shape": (16, 24, 3), "names": AXES},
    "observation.images.depth": {"dtype": "video", **DEPTH},
    "observation.images.near": {"dtype": "image", **DEPTH},
    "observation.tactile": {"dtype": "float32", "shape": (3, 4), "names": None, "unit": "kPa"},
    "next.reward": {"dtype": "float32", "shape": (1,), "names": None},
    "note": {"dtype": "string", "shape": (1,), "names": None},
}
VECTORS = [("observation.state", "action"), ("state", "actions"), ("observation.qpos", "action")]


def value(feature, rng):
    if feature["dtype"] == "string":
        return f"note {rng.integers(9)}"
    if feature["dtype"] == "float32":
        return rng.normal(2, 3, feature["shape"]).astype(np.float32)
    if feature["shape"][2] == 1:
        return np.full(feature["shape"], rng.integers(300, 3000), np.uint16)
    return np.full(feature["shape"], rng.integers(30, 220, 3), np.uint8)


def load(root):
    return LeRobotDataset("local/shapes", root=root, video_backend="pyav")


@pytest.mark.slow
@settings(
    max_examples=8, derandomize=True, deadline=None, database=None, phases=[Phase.explicit, Phase.generate]
)
@example(set(EXTRAS), VECTORS[1], 3, [4, 3])
@given(
    st.sets(st.sampled_from(sorted(EXTRAS)), max_size=3),
    st.sampled_from(VECTORS),
    st.integers(2, 7),
    # LeRobot cannot join its own depth videos where an episode has fewer than three frames.
    st.lists(st.integers(3, 4), min_size=1, max_size=2),
)
def test_a_copy_equals_its_source_and_merges_with_it(tmp_path_factory, extras, vectors, width, lengths):
    folder, rng = tmp_path_factory.mktemp("shapes"), np.random.default_rng(width)
    if "observation.tactile" in extras:  # LeRobot 0.6.1 merges a 2-D column only beside an image column.
        extras = extras | {"wrist_image"}
    features = {key: {"dtype": "float32", "shape": (width,), "names": None} for key in vectors}
    features |= {key: dict(EXTRAS[key]) for key in sorted(extras)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", folder / "cache")
        written = LeRobotDataset.create("local/shapes", 10, features, root=folder / "source")
        for length in lengths:
            for frame in range(length):
                row = {key: value(feature, rng) for key, feature in features.items()}
                written.add_frame(row | {"task": f"step {frame // 2}"})
            written.save_episode(parallel_encoding=False)
        written.finalize()

        ours = Dataset(folder / "source")
        copy_episodes({ours: range(len(ours))}, folder / "copy")
        assert audit(ours).damage == audit(Dataset(folder / "copy")).damage == []
        source, copy = load(folder / "source"), load(folder / "copy")
        assert copy.meta.features == source.meta.features
        for index in range(sum(lengths)):
            wanted, found = source[index], copy[index]
            assert found.keys() == wanted.keys()
            for key in wanted:
                assert np.array_equal(found[key], wanted[key]), key
        wanted, found = (json.loads((each.root / "meta/stats.json").read_bytes()) for each in (source, copy))
        assert found.keys() == wanted.keys()
        for key in wanted:
            assert {name: np.shape(found[key][name]) for name in wanted[key]} == {
                name: np.shape(values) for name, values in wanted[key].items()
            }
            for name in ("mean", "std", "min", "max", "count"):
                np.testing.assert_allclose(found[key][name], wanted[key][name], rtol=1e-3, atol=1e-3)
        # LeRobot joins tables with pandas, which fails on the type that it gives to a 2-D column.
        is_flat = "observation.tactile" not in extras
        merged = merge_datasets([source, copy], "local/merged", folder / "merged", concatenate_data=is_flat)
        assert len(merged) == 2 * sum(lengths)
