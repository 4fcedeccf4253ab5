"""A twin's files, its feed, and its command."""

import signal
import subprocess
import time
from contextlib import closing

import msgspec
import numpy as np
import pytest
import serial

from policyloop.robot.cli.main import main
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Camera
from policyloop.robot.transport import feed
from policyloop.robot.transport.feed import FeedClient
from policyloop.sim.backend import SimBackend
from policyloop.sim.cube import Cube
from policyloop.sim.tasks.conveyor import Conveyor
from policyloop.sim.tasks.pick_place import PickPlace
from policyloop.sim.twin.physics import LiveWorld
from policyloop.sim.twin.twin import ARMS
from tests.commands import COMMAND
from tests.twins import running_twin, wait_until


class OnPadAtFirst(PickPlace):
    """Seed 0 begins with the cube on the pad."""

    def reset(self, world, rng):
        solved = rng.bit_generator.seed_seq.entropy == 0
        super().reset(world, rng)
        if solved:
            Cube(world).place(world.model.geom("pad").pos[:2])


def test_the_dynamics_are_those_of_the_simulator(monkeypatch):
    now_ns = 0
    monkeypatch.setattr(time, "monotonic_ns", lambda: now_ns)
    task, sim = Conveyor(), SimBackend(Conveyor(), cameras=())
    live = LiveWorld(task, "so101.xml", ARMS["so101"].rest, stays_put=False)
    sim.reset(5)
    live.restore(sim.world.save())
    for _ in range(40):
        sim.act(task.expert_action(sim.world))
        for joint, target in enumerate(sim.world.data.ctrl):
            live.drive(joint, target)
        now_ns += 33_333_340
        live.catch_up()
    assert live.data.qpos == pytest.approx(sim.world.data.qpos, abs=1e-6)


def test_the_stops_are_where_the_calibration_says_and_the_simulators_stay():
    design = ARMS["so101"]
    live = LiveWorld(PickPlace(), design.model, design.rest, False, design.travels_rad)
    sweep = design.calibration(live)["shoulder_lift"]
    assert sweep.range_max - sweep.range_min == 2504
    assert live.joints[1] == pytest.approx(-1.9205, abs=0.003)
    assert SimBackend(PickPlace(), cameras=()).spec.action[1].low == pytest.approx(-1.74533)


def test_a_reset_gives_the_simulators_scene_and_leaves_the_arm():
    sim = SimBackend(PickPlace())
    with running_twin(cameras=("front", "wrist")) as twin, closing(FeedClient(twin.feed)) as client:
        assert client.cameras == (Camera("front", 96, 96), Camera("wrist", 96, 96))
        assert (client.instruction, client.max_ticks) == (sim.instruction, sim.max_ticks)
        twin.move("elbow_flex", 0.5)
        pose = twin.joints
        for seed in (3, 4):
            client.reset(seed)
            view = client.latest()
            sim.reset(seed)
            sim.world.pose_arm(pose)
            assert twin.joints == pytest.approx(pose)
            assert np.count_nonzero(view.images["front"] != sim.observe().images["front"]) < 30
        sim.reset(3)
        sim.world.pose_arm(pose)
        assert np.count_nonzero(view.images["front"] != sim.observe().images["front"]) > 60
    sim.close()


def test_no_outcome_outlasts_a_reset():
    with running_twin(task=OnPadAtFirst()) as twin, closing(FeedClient(twin.feed)) as client:
        for _ in range(3):
            client.reset(0)
            wait_until(lambda: client.latest().success)
            client.reset(1)
            assert client.latest().success is None


def test_a_frozen_camera_stands_still_while_the_other_goes_on():
    with running_twin("koch", cameras=("front", "wrist")) as twin, closing(FeedClient(twin.feed)) as client:
        twin.freeze("wrist")
        client.reset(1)
        first = client.latest()
        twin.move("all", "middle")
        wait_until(lambda: (client.latest().images["front"] != first.images["front"]).sum() > 300)
        later = client.latest()
        assert later.capture_ns == later.camera_ns["wrist"] == first.camera_ns["wrist"]
        assert first.camera_ns["front"] < later.camera_ns["front"] < time.monotonic_ns()
        assert np.array_equal(later.images["wrist"], first.images["wrist"])


def test_another_version_of_the_feed_is_refused():
    with pytest.raises(msgspec.DecodeError, match="version is 2"):
        feed.decode(msgspec.msgpack.encode({"version": 2}), feed.Report)


@pytest.mark.parametrize("leader", [False, True])
def test_only_a_follower_falls_when_it_is_let_go(leader):
    with running_twin(leader=leader) as twin:
        twin.move("all", "middle")
        twin.let_go()
        time.sleep(0.3)
        assert (twin.joints[1] > 0.05) != leader


def test_a_long_path_with_spaces_works_and_is_cleaned_up(tmp_path):
    folder = tmp_path / ("рука " * 20).strip()
    with running_twin(port=folder / "arm") as twin, closing(FeedClient(twin.feed)) as client:
        assert client.max_ticks == PickPlace.max_ticks
        with pytest.raises(ConfigError, match="running at"), running_twin(port=twin.port):
            pass
        assert sorted(path.name for path in folder.iterdir()) == ["arm", "arm.feed", "arm.json"]
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("name", ["arm", "arm.json", "arm.feed"])
def test_a_users_file_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ConfigError, match="will not replace"), running_twin(port=tmp_path / "arm"):
        pass
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("arm=so11", "Did you mean 'so101'"),
        ("silence=elbow", "Did you mean 'elbow_flex'"),
        ("freeze=top", "Unknown camera 'top'"),
        ("old_firmware=elbow", "Did you mean 'elbow_flex'"),
        ("drop=2", "drop"),
    ],
)
def test_bad_keys_are_explained_and_leave_nothing(tmp_path, capsys, key, message):
    assert main(["twin", f"port={tmp_path}/arm", "cameras=[]", key]) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_command_takes_typed_lines_and_follows_a_killed_twin(tmp_path):
    port = tmp_path / "arm"
    command = [*COMMAND, "twin", f"port={port}", "cameras=[]", "overload=gripper", "after_s=0"]
    for ending, status in ((signal.SIGKILL, -9), (signal.SIGTERM, 130)):
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as twin:
            try:
                assert f"backend=so101 backend.port={port} " in "".join(next(twin.stdout) for _ in range(3))
                twin.stdin.write("silense gripper\nsilence elbow_flex")
                twin.stdin.close()
                assert "Did you mean 'silence'" in next(twin.stdout)
                assert next(twin.stdout) == "Done: silence elbow_flex\n"
                with serial.Serial(str(port), timeout=60) as line:
                    line.write(bytes.fromhex("ffff 06 04 03 28 01 c9"))  # The gripper's torque on.
                    assert line.read(6) == bytes.fromhex("ffff 06 02 00 f7")
                    assert next(twin.stdout) == "Done: overload gripper\n"
                    line.write(bytes.fromhex("ffff 03 02 01 f9  ffff 06 02 01 f6"))  # Two pings.
                    assert line.read(6) == bytes.fromhex("ffff 06 02 20 d7")
            finally:
                twin.send_signal(ending)
        assert twin.returncode == status
        assert port.is_symlink() == (ending == signal.SIGKILL)
    assert list(tmp_path.iterdir()) == []
