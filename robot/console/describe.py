"""The parts of the state that say what is being played with."""

from typing import Any

from policyloop.robot.console.controls import Shovable
from policyloop.robot.console.station import Rig
from policyloop.robot.spec import names


def describe_robot(rig: Rig) -> dict[str, Any]:
    loop, teleoperator = rig.loop, rig.loop.teleoperator
    return {
        "name": loop.backend.spec.name,
        "simulated": loop.backend.simulated,
        "rate_hz": loop.clock.rate_hz,
        "speed_scale": loop.robot.motion.speed_scale,
        "state": names(loop.spec.state),
        "cameras": names(loop.spec.cameras),
        "shoves": isinstance(loop.backend, Shovable),
        "has_policy": not loop.teleoperation_only,
        "teleop": None if teleoperator is None else "keys" if teleoperator.needs_keys else "device",
    }


def describe_settings(rig: Rig) -> dict[str, Any]:
    loop = rig.loop
    return {
        "policy": loop.link.spec.name,
        "strategy": loop.controller.strategy.name,
        "horizon": loop.controller.horizon,
        "instruction": loop.instruction,
        "chunk_rows": loop.controller.policy_spec.chunk_rows,
        "monitored": loop.controller.monitor is not None,
        "chosen": rig.chosen,
        "strategies": rig.strategies,
    }
