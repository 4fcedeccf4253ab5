"""Files that an earlier release wrote keep opening, and those of a later one are refused.

Never rewrite `format_1`. A new format gets a folder beside it. Its keys guard nothing.
"""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import pytest

from policyloop import (
    ConfigError,
    Dataset,
    Frame,
    LatentMonitor,
    Observation,
    PolicyClient,
    PolicyServer,
    Request,
    Scene,
)
from policyloop.hw.servos.description import describe
from policyloop.policies.flow.policy import FlowPolicy
from policyloop.robot.cli.main import main
from policyloop.robot.config.compose import compose
from policyloop.robot.control.corrector import ResidualCorrector
from policyloop.robot.control.monitors.latent_model import LatentModel
from policyloop.robot.data.recorder import Recorder
from policyloop.robot.evaluation.folder import StoredRun, read_config, require_usable, store_config
from policyloop.robot.evaluation.report.sources import find_sources
from policyloop.robot.evaluation.runs import stored_config
from policyloop.robot.evaluation.studies.errors import _begin
from policyloop.robot.evaluation.sweep import read_sweep
from policyloop.robot.transport.keys import read_client_keys, read_server_keys
from tests.robot.data import sensing
from tests.robot.data.test_durable import kept_ticks
from tests.robot.data.test_sensors import assert_whole
from tests.robot.transport.support import Probe, plan

STORED = Path(__file__).with_name("format_1")
INSTRUCTION = "把方块放进碗里, please"
IMAGE = np.random.RandomState(0).randint(0, 256, (32, 32, 3), np.uint8)
STATE = np.linspace(0, 0.5, 6, dtype=np.float32)
TYPED = ("policy=expert", "backend.cameras=[front]", "max_ticks=6", f"instruction={INSTRUCTION}")


@pytest.fixture
def copied(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path, dirs_exist_ok=True))


def flow_policy(folder):
    pytest.importorskip("torch")
    return FlowPolicy(path=folder, task="")


def test_a_run_opens_and_resumes(copied):
    forget_some_keys(Path("run/config.yaml"))
    before = Dataset("run").columns(1)["action"]
    assert main(["eval", "--config", "run/config.yaml", "resume=true", "episodes=3"]) == 0
    dataset = Dataset("run")
    assert [episode.seed for episode in StoredRun(Path("run")).results.episodes] == [0, 1, 2]
    assert [(episode.length, episode.instruction) for episode in dataset.episodes] == [(6, INSTRUCTION)] * 3
    assert np.array_equal(dataset.columns(1)["action"], before)
    assert [image.shape for image in dataset.frames(0, "front")] == [(96, 96, 3)] * 6
    assert main(["dataset", "check", "run"]) == 0


def test_a_dataset_with_an_open_episode_opens_and_resumes(tmp_path):
    root = shutil.copytree(STORED.with_name("format_2") / "dataset", tmp_path / "dataset")
    assert kept_ticks(root, 0) == 9
    with Recorder(root, Dataset(root).spec, resume=True) as recorder:
        assert recorder.stored == [{"ticks": 9}]
    assert kept_ticks(root, 0) == 9
    assert Dataset(root).open_episode is None


def test_a_dataset_with_sensors_resumes(tmp_path, caplog):
    root = shutil.copytree(STORED.with_name("format_2") / "sensors", tmp_path / "dataset")
    sensing.write(root, [1])
    assert all("begun without trace.uncorrected_action, so" in message for message in caplog.messages)
    for episode in range(2):
        assert_whole(root, episode)


def test_a_dataset_resumes_although_its_robot_has_gained_sensors(copied, caplog):
    before = Dataset("run")
    spec = msgspec.structs.replace(before.spec, sensors=sensing.SENSORS)
    sensing.write(before.root, [2], spec)
    assert "observation.skin" in caplog.text and "next.reward" in caplog.text
    after = Dataset("run")
    assert (len(after), after.spec, after.info.features) == (3, before.spec, before.info.features)
    assert main(["dataset", "check", "run"]) == 0


@pytest.mark.parametrize("order", [("run", "new"), ("new", "run")])
def test_a_dataset_merges_with_one_that_is_recorded_today(copied, order):
    sensing.write(Path("new").resolve(), [0], Dataset("run").spec)
    assert main(["dataset", "merge", *order, "out=both"]) == main(["dataset", "check", "both"]) == 0
    old, new = (Dataset("both").columns(index) for index in ((0, 2) if order[0] == "run" else (1, 0)))
    assert old["next.truncated"].tolist() == [False] * 5 + [True] and not old["next.terminated"].any()
    assert (old["next.reward"].max(), new["next.reward"].max(), new["next.terminated"][-1]) == (0, 6, True)


def forget_some_keys(path):
    """As if the run were older than they are."""
    path.write_text(
        re.sub(r"(?m)^ *(jpeg_quality|stale_limit_s|latency_ms|workspace):.*\n", "", path.read_text())
    )


def test_keys_that_are_newer_than_a_run_stop_it_only_if_they_are_set(copied):
    forget_some_keys(path := Path("run/config.yaml"))

    def resume(*more):
        config = compose("eval", [*TYPED, *more])
        require_usable(path.parent, stored_config(config, path.parent), resume=True)

    resume()
    for key in ("link.jpeg_quality=80", "safety.stale_limit_s=9", "latency_ms=50", "workspace=box"):
        with pytest.raises(ConfigError, match=f"other settings: {key.partition('=')[0]}"):
            resume(key)


def test_a_choice_that_only_adds_keys_is_still_another_choice(tmp_path):
    store_config(tmp_path, stored_config(compose("eval", ["monitor=rules"]), tmp_path))
    with pytest.raises(ConfigError, match="other settings: monitor"):
        require_usable(tmp_path, stored_config(compose("eval", ["monitor=full"]), tmp_path), resume=True)


def test_a_sweep_and_a_trial_open(copied):
    assert [cell.values["latency_ms"] for cell in read_sweep(Path("sweep")).cells] == ["0", "100"]
    sources = find_sources([Path("sweep"), Path("trial")])
    assert (len(sources.runs), len(sources.verdicts), sources.left_out) == (4, 1, [])
    assert main(["compare", "trial/a", "trial/b"]) == 0


def test_keys_still_let_their_client_in():
    with ThreadPoolExecutor() as pool, PolicyServer(Probe(), "127.0.0.1:*", keys=STORED / "keys") as server:
        pool.submit(server.serve_forever)
        with PolicyClient(server.address, keys=STORED / "keys/robot.json", connect_timeout_s=30) as client:
            assert plan(client, 3).chunk[0, 0] == 3


def test_a_monitor_still_predicts_the_same():
    model = LatentModel(STORED / "checkpoint")
    expected, spread = model.predict(model.encode(IMAGE[None, None]), STATE[None], np.zeros((1, 2, 6)))
    assert [*expected[0, :2], *spread[0, :2]] == pytest.approx([-0.1006, -0.0856, 0.002, 0.0021], abs=1e-3)


def test_a_dense_monitor_still_scores_the_same():
    monitor, robot = LatentMonitor(STORED.with_name("format_2") / "monitor"), Dataset(STORED / "run").spec
    monitor.attach(robot)
    scenes = [
        Scene(tick, Observation(STATE, {"front": np.roll(IMAGE, tick, 1)}, 0), STATE, np.zeros((0, 6)))
        for tick in range(12)
    ]
    last = [monitor.check(scene) for scene in scenes][-1]
    assert [last.score, last.threshold, last.surprise["front"].mean()] == pytest.approx(
        [2.4257, 1.5447, 0.36086], rel=1e-3
    )


def test_a_policy_still_plans_the_same():
    request = Request(tick=0, state=STATE, history=(Frame(0, STATE, {"front": IMAGE}),))
    assert flow_policy(STORED / "checkpoint").plan(request)[-1].tolist() == pytest.approx(
        [-0.0844, 0.1664, 0.1738, 0.2711, 0.3179, 0.2317], abs=1e-3
    )


READERS = {
    "run/results.json": lambda path: StoredRun(path),
    "run/config.yaml": lambda path: read_config(path.parent),
    "sweep/latency_ms-0/config.yaml": lambda path: compose("eval", ["--config", str(path)]),
    "run/dataset/meta/policyloop.json": lambda _: Dataset("run"),
    "sweep/sweep.json": lambda path: find_sources([path.parent]),
    "trial/trial.json": lambda path: find_sources([path.parent]),
    "keys/server.json": read_server_keys,
    "keys/robot.json": read_client_keys,
    "checkpoint/policy.json": lambda path: flow_policy(path.parent),
    "checkpoint/monitor.json": lambda path: LatentMonitor(path.parent),
    "checkpoint/corrector.json": lambda path: ResidualCorrector(path.parent),
    "errors.json": lambda path: _begin(path, None, None),
    "arm.yaml": lambda path: describe(str(path)),
}


@pytest.mark.parametrize("file", READERS)
def test_a_newer_format_is_refused_whatever_it_holds(copied, file):
    path, newer = Path(file), json.dumps({"format": 99, "spec": "anything"})
    path.write_text("# policyloop configuration, format 99\n[" if path.name == "config.yaml" else newer)
    with pytest.raises(ConfigError, match=f"{path.name} has format 99.*Upgrade"):
        READERS[file](path)


def test_the_journal_of_a_killed_run_is_merged(tmp_path):
    shutil.copy(STORED / "run/results.json", tmp_path)
    shutil.copy(STORED.with_name("format_2") / "results.pending.jsonl", tmp_path)
    *listed, pending = StoredRun(tmp_path).results.episodes
    assert listed == StoredRun(STORED / "run").results.episodes and pending.seed == 77
