"""Measuring each joint's sign and offset against the zero pose of the arm's model."""

import msgspec
import numpy as np
from msgspec.structs import replace

from policyloop.hw.servos.dialogue import Dialogue
from policyloop.hw.servos.registers import RAD_PER_TICK
from policyloop.hw.servos.servos import Servos
from policyloop.robot.spec import Array
from policyloop.robot.yaml_files import dump_yaml

_LEAST_RAD = 0.2


def measure(servos: Servos, dialogue: Dialogue) -> bytes:
    """The arm's description as YAML, with the signs and offsets that were found. The servos must be limp."""
    dialogue.ask(f"Hold the arm in its zero pose: {servos.arm.zero_pose}.")
    zero = _angles(servos)
    joints = {}
    for index, (name, joint) in enumerate(servos.arm.joints.items()):
        request = f"From the zero pose, move {name} {joint.positive}, by about 30 degrees, and hold it there."
        dialogue.ask(request)
        while abs(moved := _angles(servos)[index] - zero[index]) < _LEAST_RAD:
            dialogue.ask(f"{name} has hardly moved. {request}")
        offset = None if joint.gripper else round(float(-np.sign(moved) * zero[index]), 4)
        joints[name] = replace(joint, sign=1 if moved > 0 else -1, offset=offset)
        dialogue.say(
            f"{name}: sign {joints[name].sign:+d}" + ("" if offset is None else f", offset {offset}")
        )
    content = msgspec.json.decode(msgspec.json.encode(replace(servos.arm, joints=joints)))
    return dump_yaml(content, flow_style=None).encode()


def _angles(servos: Servos) -> Array:
    """From the middle of each sweep, with a sign of +1."""
    servos.watch.refresh()
    return np.asarray((servos.ticks - servos.scale.middle) * servos.scale.flips * RAD_PER_TICK)
