"""A checkpoint, dataset or run from elsewhere runs no code, and reaches nothing outside its folder."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from policyloop import ConfigError, Dataset
from policyloop.robot.cli.main import main
from policyloop.robot.control.monitors.latent_model import ENCODER, LatentModel
from policyloop.robot.files import draft_of, write_json
from tests.compatibility.test_stored_files import copied, flow_policy  # noqa: F401

pytestmark = pytest.mark.usefixtures("copied")


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


@pytest.mark.parametrize("padded", [False, True])
def test_a_graph_cannot_take_its_weights_from_another_file(padded):
    onnx = pytest.importorskip("onnx")
    np.ones(4, np.float32).tofile("private")
    weights = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT, dims=[4], data_location="EXTERNAL")
    weights.external_data.add(key="location", value="privateX" if padded else "private")
    output = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [4])
    graph = onnx.helper.make_graph([onnx.helper.make_node("Neg", ["w"], ["y"])], "g", [], [output], [weights])
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    data = model.SerializeToString().replace(
        b"\x08location\x12\x08privateX", b"\x88\0location\x12\x07private"
    )
    Path("checkpoint", ENCODER).write_bytes(data)
    with pytest.raises(ConfigError, match="another file"):
        LatentModel(Path("checkpoint"))


@pytest.mark.parametrize(
    ("file", "read"),
    [
        ("checkpoint/policy.safetensors", lambda: flow_policy("checkpoint")),
        (f"checkpoint/{ENCODER}", lambda: LatentModel(Path("checkpoint"))),
        ("run/dataset/data/chunk-000/file-000.parquet", lambda: Dataset("run").columns(0)),
    ],
)
def test_a_pickle_is_not_loaded(file, read):
    Path(file).write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ConfigError, match=Path(file).name):
        read()
    assert not Path("sprung").exists()


def test_a_target_or_a_tag_in_a_stored_file_is_only_data():
    trap = {"_target_": "builtins.open", "file": "sprung", "mode": "w"}
    for path in map(Path, ("checkpoint/monitor.json", "run/results.json", "run/dataset/meta/info.json")):
        path.write_text(json.dumps(json.loads(path.read_text()) | trap))
    for folder in ("checkpoint", "run"):
        Path(folder, "config.yaml").write_text(json.dumps({"policy": trap, "backend": trap}))
    LatentModel(Path("checkpoint"))
    assert main(["report", "run"]) == main(["dataset", "check", "run"]) == 0
    Path("run/config.yaml").write_text("policy: !!python/object/apply:builtins.open [sprung, w]")
    assert main(["report", "run"]) == main(["eval", "resume=true", "out=run"]) == 2
    assert not Path("sprung").exists()


def test_a_video_cannot_be_a_playlist_of_other_files():
    video = Path("run/dataset/videos/observation.images.front/chunk-000/file-000.mp4")
    shutil.copy(video, "private.mp4")
    video.write_text(f"ffconcat version 1.0\nfile '{Path('private.mp4').resolve()}'\n")
    with pytest.raises(ConfigError, match=video.name):
        next(Dataset("run").frames(0, "front"))


@pytest.mark.parametrize("link", [Path("run/results.json"), draft_of(Path("run/results.json"))])
def test_nothing_is_written_through_a_link(link):
    (private := Path("private").resolve()).write_text("mine")
    link.unlink(missing_ok=True)
    link.symlink_to(private)
    write_json(Path("run/results.json"), {})
    assert private.read_text() == "mine"
