"""policy=lerobot_server against LeRobot's own server, with a tiny ACT checkpoint.

Zenoh runs only in a network namespace that has nothing but loopback: the first test starts the others there.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from importlib.util import find_spec

import numpy as np
import pytest
from msgspec.structs import replace

from policyloop import Camera, Channel, ConfigError, RobotSpec, Sensor, run_episode
from policyloop.policies.remote.lerobot import LeRobotServerPolicy
from policyloop.robot.control.binding import Binding
from policyloop.robot.errors import PolicyFault
from policyloop.robot.policy import Frame, Request
from policyloop.robot.transport.foreign.peer import Timeouts
from tests.fakes import PointRobot
from tests.twins import JOINTS

pytestmark = pytest.mark.skipif(
    not (find_spec("zenoh") and find_spec("lerobot.remote_inference")), reason="It came with LeRobot 0.7."
)
ISOLATED = [name for _, name in socket.if_nameindex()] == ["lo"] and "POLICYLOOP_TEST_ISOLATED" in os.environ
isolated = pytest.mark.skipif(not ISOLATED, reason="The first test runs it.")

ADDRESS, SEMANTICS = "tcp/127.0.0.1:7447", "so101-radians"
PATIENT = Timeouts(60, 60, 60)
CHANNELS = tuple(Channel(name, "opening" if name == "gripper" else "rad", -3, 3) for name in JOINTS)
ROBOT = RobotSpec(name="arm", rate_hz=30, state=CHANNELS, action=CHANNELS, cameras=(Camera("front", 32, 48),))
LOOPBACK_UP = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


@pytest.mark.skipif(ISOLATED, reason="It is running.")
def test_the_others_in_a_namespace_of_their_own():
    unshare = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("This machine gives no network namespace.")
    command = [*unshare, sys.executable, "-c", LOOPBACK_UP, "-m", "pytest", "-q", "--tb=short", __file__]
    environment = os.environ | {"POLICYLOOP_TEST_ISOLATED": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0 and " passed, 1 skipped" in done.stdout, done.stdout + done.stderr


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    from tests.interop import tiny_lerobot  # noqa: F401, I001 - it turns the Hub and its telemetry off

    import torch
    from lerobot.configs import FeatureType, PolicyFeature
    from lerobot.policies import make_pre_post_processors
    from lerobot.policies.act.configuration_act import ACTConfig
    from lerobot.policies.act.modeling_act import ACTPolicy

    inputs = {
        "observation.state": PolicyFeature(FeatureType.STATE, (6,)),
        "observation.images.front": PolicyFeature(FeatureType.VISUAL, (3, 32, 48)),
    }
    config = ACTConfig(
        input_features=inputs,
        output_features={"action": PolicyFeature(FeatureType.ACTION, (6,))},
        **{"chunk_size": 12, "n_action_steps": 8, "dim_model": 32, "dim_feedforward": 32, "n_heads": 2},
        **{"n_encoder_layers": 1, "use_vae": False, "pretrained_backbone_weights": None, "device": "cpu"},
    )
    torch.manual_seed(0)
    shapes = {"observation.state": (6,), "observation.images.front": (3, 1, 1), "action": (6,)}
    stats = {key: {"mean": torch.rand(n) / 2, "std": torch.rand(n) / 4 + 0.1} for key, n in shapes.items()}
    ACTPolicy(config).save_pretrained(folder := tmp_path_factory.mktemp("act"))
    for pipeline in make_pre_post_processors(config, dataset_stats=stats):
        pipeline.save_pretrained(folder)
    return folder


@contextmanager
def serving(checkpoint, folder):
    vector = {
        "shape": [6],
        "dtype": "float32",
        "names": [f"{name}.pos" for name in JOINTS],
        "semantics": "rad",
    }
    image = {"shape": [32, 48, 3], "dtype": "uint8", "kind": "rgb", "semantics": "rgb"}
    settings = {
        "deployment": "tiny",
        "semantics": SEMANTICS,
        "model": {"repo_or_path": str(checkpoint), "device": "cpu"},
        "execution": {"action_deadline_s": 60, "idle_timeout_s": 3, "warmup_calls": 1},
        "zenoh": {"listen_endpoints": [ADDRESS]},
        "features": [{"name": "observation.state", **vector}, {"name": "observation.images.front", **image}],
        "action_feature": {"name": "action", **vector},
    }
    (path := folder / "server.json").write_text(json.dumps(settings))
    command = [sys.executable, "-P", "-m", "lerobot.scripts.lerobot_policy_server", f"--config_path={path}"]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            while "Policy server ready" not in (folder / "log").read_text():
                with pytest.raises(subprocess.TimeoutExpired):
                    print(process.wait(0.5), (folder / "log").read_text())
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(checkpoint, tmp_path_factory):
    with serving(checkpoint, tmp_path_factory.mktemp("server")) as process:
        yield process


@contextmanager
def client(timeouts=PATIENT, **keys):
    policy = LeRobotServerPolicy(ADDRESS, **{"semantics": SEMANTICS, **keys}, timeouts=timeouts)
    with closing(policy.server):
        yield policy


def request(seed=0):
    rng = np.random.default_rng(seed)
    frame = Frame(0, rng.random(6, np.float32), {"front": rng.integers(0, 256, (32, 48, 3), np.uint8)})
    return Request(tick=0, state=frame.state, history=(frame,), instruction="wave")


@isolated
def test_nothing_listening_is_a_mistake_in_the_set_up():
    with pytest.raises(ConfigError, match="cannot be reached"):
        LeRobotServerPolicy("127.0.0.1:7448", timeouts=Timeouts(0.5))


@isolated
def test_chunks_equal_lerobots_own(server, checkpoint):
    from tests.interop.tiny_lerobot import Reference

    reference = Reference(checkpoint)
    with client() as policy:
        adapted = policy.adapted_to(ROBOT)
        chunks = [adapted.plan(request(seed)) for seed in range(3)]
    assert (adapted.spec.chunk_rows, adapted.spec.rate_hz) == (8, pytest.approx(30))
    assert np.abs(chunks[0] - chunks[1]).max() > 1e-4
    for seed, chunk in enumerate(chunks):
        np.testing.assert_allclose(chunk, reference.chunk(request(seed))[:8], rtol=0, atol=1e-6)


@isolated
def test_joints_go_by_name_and_other_sensors_are_not_sent(server):
    reordered = replace(ROBOT, state=CHANNELS[::-1], action=CHANNELS[::-1])
    with client(deployment="tiny") as policy:
        assert not policy.declare(replace(ROBOT, sensors=(Sensor("wrist", "force", (3,)),))).sensors
        commands = []
        for spec in (ROBOT, reordered):
            run_episode(robot := PointRobot(spec), policy, strategy="sync", max_ticks=10)
            commands.append(np.array(robot.commands))
        assert np.ptp(commands[0]) > 0
        np.testing.assert_allclose(commands[0][:8], commands[1][:8, ::-1], atol=1e-6)
        other = replace(ROBOT, rate_hz=20, cameras=(Camera("top", 32, 48),))
        with pytest.raises(ConfigError, match=r"cameras \[front\].*30 Hz"):
            Binding(other, policy.declare(other))


@isolated
def test_bad_input_is_refused_and_leaves_the_server_free(server):
    for keys, message in [
        ({"deployment": "tinny"}, "Did you mean 'tiny'"),
        ({"semantics": "deg"}, SEMANTICS),
    ]:
        with pytest.raises(ConfigError, match=message), client(**keys):
            pass
    with client() as policy:
        with pytest.raises(ConfigError, match="one client at a time"), client():
            pass
        frame = request().history[0]
        with pytest.raises(PolicyFault, match="oversized task"):
            policy.adapted_to(ROBOT).plan(
                Request(tick=0, state=frame.state, history=(frame,), instruction="x" * 5000)
            )


@isolated
def test_the_command_needs_neither_lerobot_nor_torch_and_ends_its_session(server, tmp_path, caplog):
    for name in ("torch", "lerobot"):
        (tmp_path / f"{name}.py").write_text("raise AssertionError('The client must not import this.')")
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    keys = ["policy=lerobot_server", "episodes=2", "max_ticks=10", "link.connect_timeout_s=60"]
    keys += ["safety.max_first_step=10"]  # Its weights are random.
    command = [sys.executable, "-P", "-m", "policyloop", "eval", *keys, f"out={tmp_path / 'run'}"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0 and SEMANTICS in done.stdout + done.stderr, done.stdout + done.stderr
    with client():
        assert "has gone" not in caplog.text


@isolated
def test_a_frozen_server_is_a_timeout_and_a_dead_one_a_fault(server):
    with client(Timeouts(60, 60, 1)) as policy:
        adapted = policy.adapted_to(ROBOT)
        adapted.plan(first := request())
        server.send_signal(signal.SIGSTOP)
        with pytest.raises(PolicyFault, match="did not answer"):
            adapted.plan(first)
        server.send_signal(signal.SIGCONT)
    with client() as policy:
        adapted = policy.adapted_to(ROBOT)
        adapted.plan(first := request())
        server.kill()
        with pytest.raises(PolicyFault, match="may have died"):
            adapted.plan(first)
