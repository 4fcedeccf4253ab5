"""Turning torque on without a jump, and off without leaving a servo out."""

import logging
from collections.abc import Callable, Iterable

import numpy as np

from policyloop.hw.servos.bus import Bus, Unplugged
from policyloop.hw.servos.calibration import SLACK
from policyloop.hw.servos.registers import RAD_PER_TICK
from policyloop.hw.servos.servos import Servos
from policyloop.robot.errors import BackendFault

log = logging.getLogger(__name__)

_WATCHDOG_STEPS = 127
"""The most that it allows, in steps of 20 ms."""
WATCHDOG_S = _WATCHDOG_STEPS * 0.02


def configure(servos: Servos) -> None:
    """Write those of the description's settings that the servos do not hold yet."""
    bus = servos.bus
    require_ready(servos)  # Before any torque is dropped.
    for name, register in bus.family.settings.items():
        wanted = servos.arm.settings(name)
        for id, held in bus.get(name, list(wanted)).items() if wanted else ():
            if held == wanted[id]:
                continue
            if register.needs_rest and bus.get("torque", [id])[id]:
                if name == "return_delay":  # Half a millisecond is not worth a fall.
                    continue
                log.warning("%s goes limp for a moment, because its %s must change.", bus.label([id]), name)
                bus.set("torque", id, 0)
            bus.set(name, id, wanted[id])


def clear_watchdogs(servos: Servos) -> list[int]:
    """Unlock the servos that stopped because the bus fell silent, and return their ids."""
    bus = servos.bus
    tripped = [id for id, steps in _watchdogs(bus).items() if steps < 0]
    if tripped:
        servos.reader.refresh()
        goals, grippers = servos.goals(servos.pose), {j.id for j in servos.arm.joints.values() if j.gripper}
        for id in tripped:
            bus.set("watchdog", id, 0)
            if id not in grippers:  # A gripper keeps its goal, and so its load.
                bus.set("goal", id, goals[id])
            bus.set("watchdog", id, _WATCHDOG_STEPS)
    return tripped


def power(servos: Servos) -> None:
    """Have each limp servo hold where it is. One that is holding already is left alone."""
    bus = servos.bus
    if limp := [id for id, on in bus.get("torque").items() if not on]:
        require_ready(servos)
        goals = servos.goals(servos.pose)
        for id in limp:
            bus.set("goal", id, goals[id])
        for id in limp:
            bus.set("torque", id, 1)


def arm_watchdogs(bus: Bus) -> None:
    for id, steps in _watchdogs(bus).items():
        if steps != _WATCHDOG_STEPS:
            bus.set("watchdog", id, _WATCHDOG_STEPS)


def disarm_watchdogs(bus: Bus) -> None:
    """Otherwise they would trip once we are gone, and the next program's goals would be refused."""
    if "watchdog" in bus.family.own:
        bus.broadcast("watchdog", dict.fromkeys(bus.ids, 0))
        bus.read(["watchdog"], bus.ids, attempts=1)  # Its answer shows that the write has left the port.


def release(bus: Bus) -> None:
    for_each(bus, bus.ids, lambda id: bus.set("torque", id, 0), "Torque may still be on in")


def for_each(bus: Bus, ids: Iterable[int], step: Callable[[int], None], consequence: str) -> None:
    """Clean up servo by servo. Failures are raised together, after all have had their turn."""
    failed = {}
    for id in ids:
        try:
            step(id)
        except Unplugged:
            raise
        except BackendFault as error:
            failed[id] = error
    if failed:
        raise BackendFault(f"{consequence} {bus.label(failed)}. {next(iter(failed.values()))}")


def _watchdogs(bus: Bus) -> dict[int, int]:
    return bus.get("watchdog") if "watchdog" in bus.family.own else {}


def require_ready(servos: Servos) -> None:
    """Refuse servos that are silent or faulty, and a pose from which the arm would jump. It only reads."""
    servos.find_pose()
    ticks, scale = servos.ticks, servos.scale
    beyond = np.abs(ticks - np.clip(ticks, scale.lowest, scale.highest)) * RAD_PER_TICK
    if far := [(id, angle) for id, angle in zip(servos.bus.ids, beyond, strict=True) if angle > SLACK]:
        where = "; ".join(f"{servos.bus.label([id])} by {np.degrees(angle):.0f} degrees" for id, angle in far)
        raise BackendFault(
            f"The arm would jump, because it is outside its calibrated range: {where}. Move it into range by "
            "hand, or calibrate again with a full sweep."
        )
