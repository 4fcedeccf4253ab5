"""The whole loop on a twin, with a fault in the second episode."""

import threading
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import pytest

from policyloop import BackendFault, Dataset, LinkFault, PolicyClient, PolicyServer
from policyloop.hw.servos.arm import ServoArm
from policyloop.robot.control.loop import ControlLoop, take_robot
from policyloop.robot.control.strategies import named_strategy
from policyloop.robot.evaluation.folder import open_log
from policyloop.robot.evaluation.runner import Runner, describe
from tests.commands import results
from tests.fakes import Planned
from tests.twins import running_twin, wait_until

pytestmark = pytest.mark.slow

FIRST_TICKS, FAULT_TICK, CHUNK_LENGTH = 6, 8, 16


class Watched(ServoArm):
    """Keeps each command, and needs no start pose."""

    def __init__(self, twin, arm):
        super().__init__(arm, twin.port, start_pose=None)
        self.commands = []

    def act(self, action):
        self.commands.append(action)
        super().act(action)


def panning(robot):
    """Turns the base for as long as it is obeyed."""
    ramp = np.outer(0.02 + 0.01 * np.arange(CHUNK_LENGTH), np.eye(6)[0])
    return Planned(lambda request: request.state + ramp, robot, CHUNK_LENGTH, cameras=())


@contextmanager
def rigged(arm, cameras=()):
    with ExitStack() as stack:
        twin = stack.enter_context(running_twin(arm, cameras=cameras))
        backend = stack.enter_context(Watched(twin, arm))
        server = stack.enter_context(PolicyServer(panning(backend.spec), "tcp://127.0.0.1:*"))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        link = stack.enter_context(PolicyClient(server.address, reconnect_timeout_s=1.5))
        yield twin, backend, server, link


def ticks_until_held(backend, link, folder, strike, expected, message):
    """Also checks the message, that no command jumps, and that the first episode is intact."""
    loop = ControlLoop(take_robot(backend), link, strategy=named_strategy("async"), max_ticks=FIRST_TICKS)
    struck = []

    def on_step(step):
        if not struck and step.tick >= FAULT_TICK and not step.stalled:
            struck.append(len(backend.commands))
            strike()

    with open_log(folder, describe(loop), loop.spec, record=True) as log:
        episodes = Runner(loop, log, scored=True, on_step=on_step).roll_out(0, 2)
        next(episodes)
        loop.max_ticks = None
        with pytest.raises(expected, match=message):
            next(episodes)
    assert [len(results(folder)[key]) for key in ("episodes", "faults")] == [1, 1]
    assert [episode.length for episode in Dataset(folder).episodes] == [FIRST_TICKS]
    assert len(Dataset(folder).columns(0)["action"]) == FIRST_TICKS
    moves = np.diff(backend.commands[struck[0] - 1 :], axis=0)
    speeds = np.array([channel.max_speed for channel in backend.spec.action])
    assert (np.abs(moves) <= speeds * backend.spec.period_s + 1e-6).all()
    # Braking still turns the base onwards, and counts. Relieving it takes its goal back, and does not.
    return len(np.trim_zeros(moves[:, 0].clip(min=0), "b"))


def comes_to_rest(twin):
    poses = []
    wait_until(lambda: poses.append(twin.joints[0]) or (len(poses) > 20 and np.ptp(poses[-20:]) < 2e-3))
    assert twin.registers("torque_enable")["shoulder_pan"] == 1


# The loop is the same for both buses, and tests/hw/servos tries each driver.
@pytest.mark.parametrize(
    ("arm", "fault", "argument", "message"),
    [
        ("so101", "silence", "elbow_flex", "elbow_flex.*cable.*power"),
        ("so101", "drop", 1.0, "power.*cable"),
        ("koch", "corrupt", 1.0, "cable"),
        ("koch", "overload", "wrist_flex", "wrist_flex.*overload"),
        ("so101", "overheat", "wrist_flex", "wrist_flex.*overheat"),
        ("so101", "brown_out", "wrist_flex", "wrist_flex.*restarted"),
    ],
)
def test_a_servo_fault_holds_the_arm(tmp_path, arm, fault, argument, message):
    with rigged(arm) as (twin, backend, _, link):
        strike = partial(getattr(twin, fault), argument)
        assert ticks_until_held(backend, link, tmp_path, strike, BackendFault, message) <= 10
        comes_to_rest(twin)


def test_a_frozen_camera_holds_the_arm(tmp_path):
    with rigged("so101", cameras=("wrist",)) as (twin, backend, _, link):
        strike = partial(twin.freeze, "wrist")
        assert ticks_until_held(backend, link, tmp_path, strike, BackendFault, "Camera 'wrist'") <= 10
        comes_to_rest(twin)


def test_a_dead_server_holds_the_arm_once_its_chunk_is_executed(tmp_path):
    with rigged("so101") as (twin, backend, server, link):
        assert (
            ticks_until_held(backend, link, tmp_path, server.close, LinkFault, "is gone") <= CHUNK_LENGTH + 2
        )
        comes_to_rest(twin)


def test_an_unplugged_arm_stops_the_run_and_says_that_it_cannot_be_held(tmp_path):
    with rigged("so101") as (twin, backend, _, link):
        assert ticks_until_held(backend, link, tmp_path, twin.unplug, BackendFault, "unplugged.*be held") <= 2
