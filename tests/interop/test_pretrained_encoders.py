"""Real pretrained models, downloaded by name, as the monitor's encoder."""

import numpy as np
import pytest

from policyloop import Dataset
from policyloop.robot.control.monitors.latent_model import LatentModel
from tests.commands import policyloop

KEYS = ("fit=monitor", "validation_fraction=0.5", "false_alarm_rate=0.5", "steps.monitor=20", "image_size=64")


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    out = tmp_path_factory.mktemp("pretrained") / "demos"
    policyloop("collect", "episodes=2", "max_ticks=20", f"out={out}")
    return out


@pytest.fixture(autouse=True)
def online(monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "timm/resnet18.a1_in1k"])
def test_the_exported_features_say_where_something_changed(name, demos, tmp_path):
    policyloop("train", f"dataset={demos}", f"encoder={name}", *KEYS, f"out={tmp_path / 'model'}")
    frame = np.stack([next(Dataset(demos).frames(0, camera))[:64, :64] for camera in ("front", "wrist")])
    marked = frame.copy()
    marked[0, :12, -12:] = (0, 255, 0)
    before, after = LatentModel(tmp_path / "model").encode(np.stack([frame, marked])).reshape(2, 2, 4, 4, -1)
    change = np.linalg.norm(after - before, axis=-1)
    assert change[0, :2, 2:].mean() > change[0, 2:, :2].mean()
    assert change[1].max() < 1e-3


def test_a_folder_without_a_model_is_refused(demos, tmp_path):
    error = policyloop(
        "train", f"dataset={demos}", f"encoder={tmp_path}", *KEYS, cwd=tmp_path, status=2
    ).stderr
    assert "Valid choices" in error
