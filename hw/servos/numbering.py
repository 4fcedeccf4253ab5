"""Giving new servos their ids, one at a time, since they all come with the same one."""

import time
from contextlib import closing

from policyloop.hw.servos.bus import Bus
from policyloop.hw.servos.description import Description
from policyloop.hw.servos.servos import open_bus
from policyloop.robot.dialogue import Dialogue
from policyloop.robot.errors import ConfigError

_STORING_S = 0.1


def unanswering(arm: Description, port: str) -> list[str]:
    """The joints for whose id no servo answers, or several do at once."""
    bus = open_bus(arm, port)
    with closing(bus.port):
        return [name for id, name in bus.names.items() if not _answers(bus, id)]


def number_servos(arm: Description, port: str, dialogue: Dialogue) -> None:
    """It goes from the hand to the base. So the id of a new servo, 1, is the last to be taken."""
    if arm.baud not in arm.family.baud_codes:
        raise ConfigError(f"'{arm.name}' has a baud rate that only its maker's tool can set, {arm.baud}.")
    bus, done = open_bus(arm, port), dict[int, str]()
    with closing(bus.port):
        for name, joint in reversed(arm.joints.items()):
            request = f"Connect the motor of {name} to the board, and no other motor."
            dialogue.ask(request)
            while isinstance(found := _lone_servo(bus, arm, joint.model), str):
                dialogue.ask(f"{found} {request}")
            while found in done and found != 1:
                dialogue.ask(f"This motor has the id of {done.pop(found)}. If it is that one, change it.")
                while isinstance(found := _lone_servo(bus, arm, joint.model), str):
                    dialogue.ask(f"{found} {request}")
            _renumber(bus, found, joint.id, arm.baud)
            done[joint.id] = name
            dialogue.say(f"{name} has the id {joint.id}.")


def _answers(bus: Bus, id: int) -> bool:
    """Replies to a ping are all alike. Positions differ, so two servos with one id garble them."""
    return bool(bus.read(["position"], [id], attempts=3))


def _lone_servo(bus: Bus, arm: Description, model: str) -> int | str:
    """Its id, with the port left at its baud rate. Or else a sentence on what is wrong."""
    for baud in dict.fromkeys([arm.baud, *arm.family.baud_codes]):
        bus.port.set_baud(baud)
        if not (ids := bus.scan()):
            continue
        if len(ids) > 1 or not _answers(bus, ids[0]):
            return "Several motors answer."
        if (number := bus.get("model", ids)[ids[0]]) != arm.family.models[model]:
            known = {number: name for name, number in arm.family.models.items()}
            return f"This motor is a {known.get(number, f'model {number}')}, and not a {model}."
        return ids[0]
    return "No motor answers, or several do at once. Check the board's power."


def _renumber(bus: Bus, old: int, new: int, baud: int) -> None:
    """The two changes are not acknowledged, since the reply would come under the new id or rate."""
    has_lock = "lock" in bus.family.own
    bus.set("torque", old, 0)
    if has_lock:
        bus.set("lock", old, 0)
    bus.write("servo_id", old, new)
    time.sleep(_STORING_S)
    bus.write("baud_rate", new, bus.family.baud_codes[baud])
    time.sleep(_STORING_S)
    bus.port.set_baud(baud)
    if not _answers(bus, new):
        raise ConfigError(f"The motor did not take the id {new}. Check its power, and run setup again.")
    if has_lock:
        bus.set("lock", new, 1)
