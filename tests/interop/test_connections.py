"""With PyTorch, ONNX Runtime and Hugging Face's libraries loaded, nothing calls home."""

import json

import transformers

from tests.isolation import assert_connects_nowhere


def test_collecting_training_and_evaluating_connect_nowhere(tmp_path):
    shape = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
    transformers.ResNetModel(shape).save_pretrained(tmp_path / "encoder")
    scales = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (tmp_path / "encoder/preprocessor_config.json").write_text(json.dumps(scales))
    for command in (
        "collect episodes=2 backend.cameras=[front] out=demos",
        "train dataset=demos out=model encoder=./encoder image_size=32 validation_fraction=0.5 threads=1"
        " false_alarm_rate=0.5 steps.encoder=2 steps.flow=2 steps.monitor=2",
        "eval policy.path=model monitor=latent monitor.false_alarm_rate=0.5 episodes=1 max_ticks=5 out=run",
        "report run",
    ):
        assert_connects_nowhere(*command.split(), cwd=tmp_path)
    assert (tmp_path / "run/results.json").exists()
