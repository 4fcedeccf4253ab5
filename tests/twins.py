"""A twin on threads of the test's own process.

    with running_twin("so101") as twin:      # or "so100", "koch"; cameras=("front", "wrist"); leader=True
        twin.port, twin.calibration, twin.feed   # a str, and the Paths PORT.json and PORT.feed
        twin.joints                          # the true pose: five radians and the gripper's opening
        twin.registers("torque_enable")      # {"shoulder_pan": 0, ...}; names are in sim/twin/feetech.py
        twin.set_register("gripper", "homing_offset", 5)
        twin.log                             # [Event(joint, register, value)]: goals and torque
        twin.counts                          # of "replies", "drop" and "corrupt"
        twin.drop(0.01), twin.corrupt(0.01), twin.freeze("wrist"), twin.unplug(), twin.mend()
        twin.silence("elbow_flex"), twin.overload("elbow_flex"), twin.overheat("elbow_flex")
        twin.move("elbow_flex", 0.5)         # by hand, without torque; also ("all", "low"), ("all", "high")
        twin.let_go(), twin.power_cycle(), twin.brown_out("elbow_flex")
        twin.old_firmware("gripper")
        wait_until(lambda: twin.joints[2] > 0.4)

An event's register is "goal_position" or "torque_enable".
The arm starts folded, on its shoulder's stop, and without torque.
Its physics follows the wall clock, so wait for a pose.
"""

import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from policyloop.sim.tasks.pick_place import PickPlace
from policyloop.sim.twin import Twin

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")


@contextmanager
def running_twin(arm="so101", *, port=None, task=None, cameras=(), **options):
    """Without `cameras` the feed still gives the outcome and takes resets, and nothing is drawn."""
    with (
        TemporaryDirectory() as folder,
        Twin(arm, port or Path(folder) / "arm", task or PickPlace(), cameras, **options) as twin,
    ):
        yield twin


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.01)
