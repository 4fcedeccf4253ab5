"""A twin as a ROS 2 robot: joint states and images out, and all three kinds of position command in."""

import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from policyloop.robot.spec import names
from policyloop.robot.transport import ros2
from policyloop.robot.transport.feed import FeedClient
from policyloop.sim.twin.bus import Bus

_log = logging.getLogger("policyloop.robot.twin")
_PERIOD_S = 0.01


class Ros2Robot:
    """Its motors are on from the start. Positions are in radians, and the gripper's is its opening."""

    def __init__(self, bus: Bus, feed: Path) -> None:
        self._bus, self._names = bus, names(bus.world.spec.action)
        self._states = ros2.Publisher("/joint_states", ros2.JointState)
        self._forward = ros2.Subscription("/arm_controller/commands", ros2.Float64MultiArray)
        self._trajectory = ros2.Subscription("/arm_controller/joint_trajectory", ros2.JointTrajectory)
        self._named = ros2.Subscription("/joint_commands", ros2.JointState)
        self._feed = FeedClient(feed)
        self._cameras = {
            name: ros2.Publisher(f"/{name}/image_raw", ros2.Image) for name in names(self._feed.cameras)
        }
        self._shown_ns: dict[str, int] = {}
        with bus.now():
            self._targets = bus.world.joints
            bus.world.drive_all(self._targets)

    def serve(self) -> None:
        time.sleep(_PERIOD_S)
        for message in self._forward.take():
            self._obey(self._names, message.data)
        for message in self._named.take():
            self._obey(message.name, message.position)
        for message in self._trajectory.take():
            if message.points:  # It goes to the last point at once, and does not interpolate.
                self._obey(message.joint_names, message.points[-1].positions)
        with self._bus.now():
            joints = self._bus.world.joints
        self._states.publish(ros2.JointState(ros2.header(), self._names, joints.tolist(), [], []))
        view = self._feed.latest()
        for name, image in view.images.items():
            if self._shown_ns.get(name) != view.camera_ns[name] and self._cameras[name].has_listeners:
                height, width, _ = image.shape
                picture = ros2.Image(ros2.header(), height, width, "rgb8", 0, 3 * width, image.tobytes())
                self._cameras[name].publish(picture)
        self._shown_ns = dict(view.camera_ns)

    def close(self) -> None:
        self._feed.close()

    def _obey(self, joints: Sequence[str], positions: Sequence[float]) -> None:
        is_whole = len(joints) == len(positions) and all(map(math.isfinite, positions))
        if not is_whole or not set(joints) <= set(self._names):
            _log.warning("The twin ignored a command of %s for %s.", list(positions), list(joints))
            return
        self._targets = np.array(self._targets)
        self._targets[[self._names.index(joint) for joint in joints]] = positions
        with self._bus.now():
            self._bus.world.drive_all(self._targets)
