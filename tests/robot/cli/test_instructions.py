"""An instruction is text, all the way to the policy and the dataset."""

import json

import pytest

from policyloop import Dataset
from policyloop.robot.cli.main import main
from tests.toys import toy_keys

TEXT = ' 把方块, "red" it\'s a=b ${seed} \\${x} [c,d] {e: 1} # ~ %s\t[/bold] '
LISTENER = """
import json
from pathlib import Path

def plan(request):
    with Path(__file__).with_name("heard").open("a") as heard:
        print(json.dumps(request.instruction), file=heard)
    return request.state[None]
"""


@pytest.mark.parametrize("way", [(), ("-m", "latency_ms=0,50"), ("workers=2",)], ids=" ".join)
def test_it_arrives_intact_and_again_from_the_stored_configuration(tmp_path, way):
    (tmp_path / "listener.py").write_text(LISTENER)
    backend, _, *patience = toy_keys(tmp_path)
    keys = ["policy=python", f"policy.target={tmp_path}/listener.py:plan", "episodes=2", "max_ticks=2"]
    out = tmp_path / "my runs, 好"
    assert main(["eval", *way, backend, *patience, *keys, f"instruction={TEXT}", f"out={out}/first"]) == 0
    if not way:
        assert main(["eval", "--config", f"{out}/first/config.yaml", f"out={out}/again"]) == 0
    datasets = [Dataset(path.parent) for path in out.rglob("results.json")]
    stored = [episode.instruction for dataset in datasets for episode in dataset.episodes]
    assert stored == [TEXT] * (2 if "workers=2" in way else 4)
    assert set(map(json.loads, (tmp_path / "heard").read_text().splitlines())) == {TEXT}
