"""Take an arm of servos from its box to a configuration: ports, motor ids, calibrations and cameras.

It skips what has been done, so it can be run again. Nothing moves by itself. Every command takes the file
that it writes, as --config.

Examples:
  policyloop setup
  policyloop setup backend=koch teleop=none out=koch.yaml
  policyloop setup backend.port=/dev/ttyACM0 teleop=so101_leader teleop.port=/dev/ttyACM1
"""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from policyloop.robot.cli.display import say
from policyloop.robot.config import userfile
from policyloop.robot.config.compose import (
    amended,
    build,
    catalog_of,
    choices_of,
    file_of,
    is_given,
    typed_values,
)
from policyloop.robot.config.wiring import servo_arms
from policyloop.robot.errors import ConfigError, quoted
from policyloop.robot.files import back_up, make_folder, write_atomically


def main(config: DictConfig) -> None:
    out = Path(config.out or file_of(config) or "arm.yaml")
    if out.is_dir():
        raise ConfigError(
            f"out is the file to write, and {out} is a folder. Try out={quoted(out / 'arm.yaml')}."
        )
    if not (arms := servo_arms(config)):
        raise ConfigError("setup is for arms of servos, such as backend=so101. Lab arms need only `check`.")
    make_folder(out.parent)
    guide, found = build(config.guide, ports=config.ports), dict[str, Any]()

    def set_up(parts: dict[str, tuple[str, dict[str, Any]]]) -> None:
        for role, (key, node) in parts.items():
            keys = guide.set_up(role, node, out.with_name(f"{out.stem}_{role}.json"))
            found.update({f"{key}.{name}": value for name, value in keys.items()})

    set_up(arms)
    backend = choices_of(config).get("backend")
    leaders = {f"{backend}_leader", f"{backend}_leaders"} & set(catalog_of(config).choices("teleop"))
    if leaders and not is_given(config, "teleop") and guide.wants_leader():
        config = amended(config, [f"teleop={leaders.pop()}"])
        set_up({role: part for role, part in servo_arms(config).items() if role not in arms})
    if not config.backend.get("cameras"):
        named = guide.name_cameras(next(iter(found.values())))
        found |= {f"backend.cameras.{name}": path for name, path in named.items()}
    if file_of(config) is None and (instruction := guide.ask_instruction()):
        found["instruction"] = instruction
    typed = typed_values(config, "backend") | typed_values(config, "teleop")
    text = userfile.changed(file_of(config), choices_of(config), typed | found)
    if backup := back_up(out):
        say(f"\nThe old {out} is kept as {backup}.")
    write_atomically(out.resolve(), text.encode())
    say(f"\nSaved {out}. Next: policyloop check --config {quoted(out)}")
